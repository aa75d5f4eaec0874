// A view's address is the URL's fragment, such as #/requests?status=failed.

import { withQuery } from "./api.js";
import { Store } from "./store.js";

export const address = new Store(parse());

export const linkTo = (view, parameters = {}) => withQuery(`#/${view}`, parameters);

export function goTo(view, parameters) {
  location.hash = linkTo(view, parameters);
}

function parse() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return { view: view || "playground", parameters: Object.fromEntries(new URLSearchParams(query)) };
}

addEventListener("hashchange", () => address.update(parse()));
