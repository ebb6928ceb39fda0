/** The known name that `name` is probably a typo for: one or, in a long name, two edits away. */
export function nearestName(name: string, known: Iterable<string>): string | undefined {
  let nearest: string | undefined;
  let toBeat = name.length > 8 ? 3 : 2;
  for (const candidate of known) {
    if (Math.abs(candidate.length - name.length) >= toBeat) continue;
    const edits = editsBetween(name.toLowerCase(), candidate, toBeat);
    if (edits < toBeat) [nearest, toBeat] = [candidate, edits];
  }
  return nearest;
}

/** Counts insertions, deletions, changes and swaps of neighbours, up to `most`. */
function editsBetween(a: string, b: string, most: number): number {
  if (a === b || most === 0) return 0;
  let same = 0;
  while (a[same] === b[same]) same++;
  const rest = (skipA: number, skipB: number) => editsBetween(a.slice(same + skipA), b.slice(same + skipB), most - 1);
  const swapped = a[same] === b[same + 1] && a[same + 1] === b[same];
  return 1 + Math.min(rest(1, 0), rest(0, 1), rest(1, 1), swapped ? rest(2, 2) : most);
}
