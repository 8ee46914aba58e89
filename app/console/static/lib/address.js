// What is on show is named in the fragment: it can be linked to, and is never sent to a server.

export function addressOf(sessionId, turnNumber) {
  return `#${new URLSearchParams({ session: sessionId, ...(turnNumber && { turn: turnNumber }) })}`;
}

export function currentAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const turn = parts.get("turn") ?? "";
  return { sessionId: parts.get("session"), turnNumber: /^[1-9]\d{0,8}$/.test(turn) ? Number(turn) : null };
}

/** Also tells the page when the address is the one that it has already. */
export function visit(address) {
  if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}
