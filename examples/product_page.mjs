// What a product page asks of gputide from the browser, for a visitor who has not logged in.
// The page's origin must be in api.cors_origins. Give it a browser key, never a server key.
//
// To try it without a page: node product_page.mjs GATEWAY_URL ITEM_ID [BROWSER_KEY]

export function connect(url, key, sessionId) {
  async function post(route, body) {
    const reply = await fetch(url + route, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: JSON.stringify(body),
      keepalive: true, // A click must arrive even though it leaves the page.
    });
    const answer = await reply.json();
    if (!reply.ok) throw new Error(answer.error.message);
    return answer;
  }

  return {
    related: (itemId) => post("/v1/related", { item_id: itemId, k: 4, placement: "product" }),
    rank: (items) => post("/v1/rank", { items, session_id: sessionId, placement: "search" }),
    // A view that names the list it came from counts as that list's click.
    viewed: (itemId, list) =>
      post("/v1/events", {
        events: [{ item_id: itemId, session_id: sessionId, request_id: list?.request_id }],
      }),
  };
}

if (globalThis.process?.argv[1]?.endsWith("product_page.mjs")) {
  const [url, itemId, key] = process.argv.slice(2);
  const gputide = connect(url, key, `visit-${Date.now()}`); // A page would keep this in a cookie.
  const ids = (list) => list.items.map((item) => item.item_id);

  await gputide.viewed(itemId);
  const related = await gputide.related(itemId);
  console.log(["Goes with this:", ...ids(related)].join("\n  "));

  if (related.items.length) await gputide.viewed(ids(related)[0], related);
  const searchResults = ids(related).sort();
  console.log(["Search results, best first:", ...ids(await gputide.rank(searchResults))].join("\n  "));
}
