/** Building elements once, then patching them in place so that focus, scroll and selection stay. */

/** A piece of the view that keeps its element for life. */
export interface Part<T> {
  readonly node: HTMLElement;
  update(value: T): void;
}

export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  className = "",
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** Leaves equal text alone, because rewriting it would drop the user's selection. */
export function setText(node: HTMLElement, text: string): void {
  if (node.textContent !== text) node.textContent = text;
}

/** For text that the style sheet may cut short: all of it shows on hover. */
export function setClippedText(node: HTMLElement, text: string): void {
  setText(node, text);
  if (node.title !== text) node.title = text;
}

/** Keeps a run of children of `parent` in step with a list: one part for each key. */
export class KeyedList<T> {
  private parts = new Map<string, Part<T>>();

  constructor(
    private readonly parent: HTMLElement,
    private readonly keyOf: (item: T, index: number) => string,
    private readonly create: (item: T) => Part<T>,
    /** The fixed child that the run follows, if it does not come first. */
    private readonly after: Element | null = null,
  ) {}

  update(items: readonly T[]): void {
    const parts = new Map<string, Part<T>>();
    items.forEach((item, index) => {
      const key = this.keyOf(item, index);
      const part = this.parts.get(key) ?? this.create(item);
      part.update(item);
      parts.set(key, part);
    });
    for (const [key, part] of this.parts) if (!parts.has(key)) part.node.remove();
    this.parts = parts;

    const focused = document.activeElement;
    let next = this.after ? this.after.nextElementSibling : this.parent.firstElementChild;
    for (const { node } of parts.values()) {
      if (node === next) next = node.nextElementSibling;
      else this.parent.insertBefore(node, next);
    }
    // Moving an element blurs it.
    if (focused !== document.activeElement && focused instanceof HTMLElement) {
      focused.focus({ preventScroll: true });
    }
  }
}
