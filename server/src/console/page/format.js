// Spelling values.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => COMPACT.format(number);

/** A number with its noun, such as "1 row" or "1.2K rows". `spell` may be `exact`. */
export const counted = (number, noun, spell = count) => `${spell(number)} ${noun}${number === 1 ? "" : "s"}`;

export const exact = (number) => number.toLocaleString("en");

export const percent = (share) => `${Math.round(share * 100)}%`;

/** Text in which tables of the default database have their short names. */
export const shortNames = (text) => text.replaceAll("default_catalog.default_database.", "");

export const rate = (number) => `${count(number >= 10 ? Math.round(number) : number)}/s`;

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(millis) {
  if (millis < 1000) return `${millis} ms`;
  const seconds = Math.floor(millis / 1000);
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "min"], [seconds % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  return parts.slice(first, first + 2).map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(" ");
}

/** In UTC. */
export function timestamp(millis) {
  const date = new Date(millis);
  return Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().slice(0, -5).replace("T", " ");
}

/** The share of the lookups in some state that memory has answered. It is 100% only if none has gone to the disk. */
export const hitRate = (hits, misses) => `${misses ? Math.floor((1000 * hits) / (hits + misses)) / 10 : 100}% cache hits`;
