// Compares two texts word by word. The work is quadratic: callers bound the lengths.

const UNSPACED = String.raw`[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]`;
const WORD = new RegExp(String.raw`(?:${UNSPACED}|[\p{L}\p{N}\p{M}]+|\S\p{M}*)\s*|\s+`, "gu");

/** For each text, its runs: `{text, differs}`. Spacing does not count. */
export function diff(first, second) {
  const words = [first, second].map((text) => text.match(WORD) ?? []);
  const shared = sharedIndexes(...words.map((list) => list.map((word) => word.trim())));
  return words.map((list, side) => runs(list, shared[side]));
}

export function closest(candidates, text) {
  const scores = candidates.map((candidate) => likeness(candidate, text));
  return candidates[scores.indexOf(Math.max(...scores))] ?? "";
}

/** The share of their words that both texts hold. */
export function likeness(first, second) {
  const [a, b] = [first, second].map(vocabulary);
  const shared = [...a].filter((word) => b.has(word)).length;
  return shared / (a.size + b.size - shared || 1);
}

function vocabulary(text) {
  return new Set(text.match(WORD)?.map((word) => word.trim()));
}

/** The longest common subsequence, as a set of indexes into each list. */
function sharedIndexes(a, b) {
  const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      longest[i][j] = a[i] === b[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const [inA, inB] = [new Set(), new Set()];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i] === b[j]) {
      inA.add(i++);
      inB.add(j++);
    } else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return [inA, inB];
}

function runs(words, shared) {
  const found = [];
  words.forEach((text, index) => {
    const differs = !shared.has(index) && text.trim() !== "";
    if (found.at(-1)?.differs === differs) found.at(-1).text += text;
    else found.push({ text, differs });
  });
  return found;
}
