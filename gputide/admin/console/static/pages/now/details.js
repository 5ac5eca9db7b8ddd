// A dialog about one GPU or host, which follows the site while it is open.

import { openDialog, operatorButton, viewersNote } from "../../lib/dialog.js";
import { h, render } from "../../lib/dom.js";
import { onChange } from "../../lib/site.js";

/** `find` gives the thing as it is now. `actionsOn` gives pairs of a button's words and its act. */
export function openDetails(name, { find, describe, actionsOn }) {
  const content = h("div");
  const closing = new AbortController();
  const close = () => dialog.close();
  const draw = () => {
    const thing = find();
    if (!thing) return;
    const button = ([words, act]) =>
      operatorButton(words, () => {
        close();
        act(thing);
      });
    render(
      content,
      describe(thing),
      viewersNote(),
      h(
        "div",
        { class: "buttons", "data-key": "buttons" },
        h("button", { type: "button", autofocus: true, onclick: close }, "Close"),
        actionsOn(thing).filter(Boolean).map(button),
      ),
    );
  };
  onChange(draw, closing.signal);
  const dialog = openDialog(name, content);
  dialog.addEventListener("close", () => closing.abort());
}
