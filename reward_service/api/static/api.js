// The service's routes. The token lives in this tab's session storage and travels only in a header.

const TOKEN = "rcrl-token";
const TIMEOUT_MS = 20_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

// The link that `rcrl serve` prints ends in `#key=...`. It is taken out of the address bar and the tab's history.
export function takeKeyFromLink() {
  const key = location.hash.match(/^#key=(\w+)$/)?.[1];
  if (!key) return;
  token.set(key);
  history.replaceState(null, "", location.pathname);
}

// A failure throws an Error, with `status` if the service answered. Paths are relative, to work under a proxy's prefix.
export async function get(...parts) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const options = { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) };
  const response = await fetch(parts.map(encodeURIComponent).join("/"), options).catch(() => {
    throw new Error("The service is not answering");
  });
  if (response.ok) return response.json();
  const failure = await response.json().catch(() => null);
  const message = failure?.error?.message ?? `The service answered with status ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

// For what can be deleted between two requests.
export function nullIfGone(error) {
  if (error.status !== 404) throw error;
  return null;
}
