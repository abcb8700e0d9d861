// Runs in a page that holds each report in a frame, and replaces them by its findings as JSON.

function* faults(page) {
  const shown = (selector) => [...page.querySelectorAll(selector)].filter((e) => e.getClientRects().length);
  const box = (element) => element.getBoundingClientRect();
  const width = page.documentElement.clientWidth;

  if (page.documentElement.scrollWidth > width) yield "the page scrolls sideways";
  for (const entry of page.defaultView.performance.getEntriesByType("resource")) yield `fetched ${entry.name}`;
  for (const e of page.querySelectorAll("script, b, img, link, iframe, [src]")) yield `holds <${e.localName}>`;
  for (const e of page.querySelectorAll("*"))
    for (const { localName, value } of e.attributes)
      if (localName === "href" && !value.startsWith("#")) yield `links to ${value}`;
  for (const e of shown(".table, .equation > span"))
    if (e.scrollWidth > e.clientWidth + 1) yield `"${e.textContent.trim().slice(0, 40)}" is cut off`;
  for (const e of shown(".equation > span"))
    if (!(e.querySelector("math") instanceof page.defaultView.MathMLElement)) yield "an equation is not MathML";

  for (const figure of page.querySelectorAll("figure")) {
    const name = figure.querySelector("figcaption").textContent;
    const pictures = [...figure.querySelectorAll("svg")].filter((svg) => box(svg).width);
    if (!name || pictures.length !== 1) yield `${name}: needs one caption and one picture`;
    const frame = box(pictures[0]);
    const texts = [...pictures[0].querySelectorAll("text")].filter((text) => text.textContent.trim());
    // An axis is labelled by a title or by its ticks' names, so each has some text with a letter in it.
    const worded = texts.filter((text) => /[^\d\s.,−+e]/.test(text.textContent)).map(box);
    if (!worded.some((b) => b.bottom > frame.bottom - 16)) yield `${name}: no label below`;
    if (!worded.some((b) => b.left < frame.left + frame.width / 2 && b.bottom < frame.bottom - 35))
      yield `${name}: no label on the left`;
    for (const [place, text] of texts.entries()) {
      const a = box(text);
      if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1 || a.bottom > frame.bottom + 1)
        yield `${name}: "${text.textContent}" is clipped`;
      if (text.getScreenCTM().a ** 2 + text.getScreenCTM().b ** 2 < 1) yield `${name}: the text is too small`;
      for (const other of texts.slice(place + 1)) {
        const b = box(other);
        const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
        if (across > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3)
          yield `${name}: "${text.textContent}" overlaps "${other.textContent}"`;
      }
    }
  }
}

addEventListener("load", () => {
  const seen = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument;
    const texts = (selector) => [...page.querySelectorAll(selector)].map((element) => element.textContent);
    const folded = texts("details:not([open]) h2");
    for (const details of page.querySelectorAll("details")) details.open = true;
    seen[frame.title] = {
      folded,
      headings: texts("h2"),
      faults: [...new Set(faults(page))],
      figures: texts("figcaption"),
      plotted: texts("svg text"),
      typeset: texts("mtext"),
      cells: texts("td"),
    };
  }
  document.body.textContent = JSON.stringify(seen);
});
