// CSV that is safe to open in a spreadsheet, cell for cell as `gleaner results --csv` writes it.

const FORMULA = /^[=+\-@\t']|^\s+[=+\-@']/;
const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

/** @param {string} letter */
const escaped = (letter) => (letter === '\r' ? '\\r' : `\\u{${letter.charCodeAt(0).toString(16)}}`);

/** What could be taken for a formula gets a `'` before it. @param {string} text */
function cell(text) {
  const printable = text.replace(/[^\P{Cc}\n\t]/gu, escaped);
  const inert = FORMULA.test(printable) && !NUMBER.test(printable) ? `'${printable}` : printable;
  return /[,;"\n\t]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

/** @param {Sheet} sheet @param {number[]} rows */
export function csvOf(sheet, rows) {
  const columns = sheet.columns.filter(({ kind }) => kind !== 'note');
  const header = columns.map(({ heading }) => cell(heading)).join(',');
  const lines = rows.map((row) => columns.map((column) => cell(column.exact(row) ?? '')).join(','));
  return `${[header, ...lines].join('\n')}\n`;
}
