// State that outlives a view.

import { useLayoutEffect, useState } from "./preact.js";

export class Store {
  #listeners = new Set();

  constructor(state) {
    this.state = state;
  }

  update(changes) {
    this.state = { ...this.state, ...changes };
    for (const listener of this.#listeners) listener(this.state);
  }

  /** Returns a function that ends the subscription. */
  subscribe(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }
}

/** The store's state. The component is drawn again when it changes. */
export function useStore(store) {
  const [, setState] = useState(store.state);
  useLayoutEffect(() => store.subscribe(setState), [store]);
  return store.state;
}
