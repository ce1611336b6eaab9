import { element, setText, type Part } from "./dom";

/** A state as a word and a shape, so that colour is only an extra. */
export class Badge implements Part<string> {
  readonly node = element("span", "tm-state");

  update(state: string): void {
    this.node.dataset.state = state;
    setText(this.node, state);
  }
}
