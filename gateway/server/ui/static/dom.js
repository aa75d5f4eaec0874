// Building elements and wording numbers. A string always becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** Leaves unchanged children in place, so that a refresh does not undo a selection. */
export function update(parent, children) {
  const old = [...parent.children];
  children.forEach((child, position) => {
    if (!old[position]) parent.append(child);
    else if (!old[position].isEqualNode(child)) old[position].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

const format = (options) => new Intl.NumberFormat("en-US", options).format;

export const whole = format({ maximumFractionDigits: 0 });
export const compact = format({ notation: "compact", maximumFractionDigits: 1 });
export const percent = format({ style: "percent", maximumFractionDigits: 1 });

const cents = format({ style: "currency", currency: "USD" });
const fractionsOfCents = format({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });

export const dollars = (amount) => (amount > 0 && amount < 0.01 ? fractionsOfCents : cents)(amount);
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
