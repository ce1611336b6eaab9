/** The transport over a widget's comm. `tune_magic/ui/widget.py` is the other end, and describes the messages. */

import type { AnyModel } from "@anywidget/types";

import type { Answer, Command, Reading, Transport } from "./transport";

type Reply = { status: "working" } | { status: "done" } | { status: "failed"; message: string };

export type PanelModel = AnyModel<{ frame: Reading & { replies: Record<string, Reply> } }>;

const RECEIPT_TIMEOUT_MS = 4_000;
// Resuming may have to start a cluster first.
const WORK_TIMEOUT_MS = 60_000;

const SILENCE: Answer = {
  status: "waiting",
  message:
    "No answer yet: the kernel is busy or was restarted. " +
    "If a cell is running, this goes through when it ends. After a restart, run %tune for a live panel.",
};

interface Pending {
  onAnswer: (answer: Answer) => void;
  timer: number;
  received: boolean;
}

/** Sends a message, and says whether the comm took it: that of a dead kernel throws. */
export function post(model: PanelModel, message: object): boolean {
  try {
    model.send(message);
    return true;
  } catch {
    return false;
  }
}

export class KernelTransport implements Transport {
  private readonly listeners: ((reading: Reading) => void)[] = [];
  private readonly pending = new Map<string, Pending>();
  // Every view of a widget sees every reply. `crypto.randomUUID` is missing on plain HTTP.
  private readonly prefix = Math.random().toString(36).slice(2);
  private sent = 0;

  constructor(private readonly model: PanelModel) {
    model.on("change:frame", this.onFrame);
  }

  watch(listener: (reading: Reading) => void): void {
    this.listeners.push(listener);
    listener(this.model.get("frame"));
  }

  send(command: Command, onAnswer: (answer: Answer) => void): void {
    const id = `${this.prefix}-${this.sent++}`;
    const timer = window.setTimeout(onAnswer, RECEIPT_TIMEOUT_MS, SILENCE);
    this.pending.set(id, { onAnswer, timer, received: false });
    if (!post(this.model, { ...command, id })) {
      window.clearTimeout(timer);
      this.pending.delete(id);
      onAnswer(SILENCE);
    }
  }

  dispose(): void {
    this.model.off("change:frame", this.onFrame);
    for (const { timer } of this.pending.values()) window.clearTimeout(timer);
    this.pending.clear();
  }

  private readonly onFrame = (): void => {
    const frame = this.model.get("frame");
    for (const listener of this.listeners) listener(frame);
    for (const [id, request] of this.pending) {
      const reply = frame.replies[id];
      if (!reply) continue;
      if (reply.status !== "working") {
        window.clearTimeout(request.timer);
        this.pending.delete(id);
        request.onAnswer(reply);
      } else if (!request.received) {
        request.received = true;
        window.clearTimeout(request.timer);
        request.timer = window.setTimeout(request.onAnswer, WORK_TIMEOUT_MS, SILENCE);
      }
    }
  };
}
