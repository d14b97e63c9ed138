// The documents about results that the page reads, and the table that it makes of them.

declare const d3: typeof import('d3-array') &
  typeof import('d3-brush') &
  typeof import('d3-dsv') &
  typeof import('d3-interpolate') &
  typeof import('d3-scale') &
  typeof import('d3-selection');

interface ResultChanges {
  at: number;
  revision: number;
  next: number;
  outcomes: { outcome: string; count: number }[];
  ended: number[];
}
type TextColumn = { name: string; texts: string[]; codes: number[] };
interface ResultColumns {
  positions: number[];
  texts: TextColumn[];
  figures: Record<string, (number | null)[]>;
  params: TextColumn[];
  values: TextColumn[];
  value_names: string[];
  shared_values: string[];
}
type RecordedOutput = { path: string; size: number | null; problem: string | null };
interface ResultDetail {
  result: {
    params: Record<string, string>;
    unread: string | null;
    host: string | null;
    version: string | null;
    commit: string | null;
    provenance: { kind: string; name: string; path: string | null; state: string }[];
  };
  values: Record<string, string>;
  superseded: boolean;
  output_count: number;
  outputs: RecordedOutput[];
}
type SavedResults = { changes: ResultChanges; pages: ResultColumns[]; details: Record<string, ResultDetail> };

interface ResultSource {
  changes(after: number | null): Promise<ResultChanges>;
  names(): Promise<Pick<ResultColumns, 'value_names' | 'shared_values'>>;
  /** At least those rows and values, a page at a time. */
  rows(positions: number[], values: string[]): AsyncIterable<ResultColumns>;
  /** `null` if it is not to be had. */
  detail(task: Task): Promise<ResultDetail | null>;
  /** A report has no files. */
  output?(task: Task, path: string, first?: number): Promise<Blob>;
}
interface Source {
  results: ResultSource;
}

/** What each task has in one column. A cell that is no number has NaN, and gleaner's own figures have no texts. */
type Cells = { texts: (string | null)[]; numbers: Float64Array };

interface Column {
  /** As in `gleaner results`. It differs from the name only where two columns have that. */
  heading: string;
  name: string;
  /** A note is a column that `gleaner results` lacks. */
  kind: 'param' | 'own' | 'value' | 'deviation' | 'note';
  /** NaN where a row has no number. */
  numbers: Float64Array;
  /** As in CSV, or `null` if the row has nothing here. */
  exact(row: number): string | null;
  /** As people read it. */
  shown(row: number): string;
  /** For a figure with a unit: any number in that unit. */
  inUnit?(number: number): string;
  /** For a mean: its standard deviation. */
  deviation?: Column;
}

/** A row for each task, or for each group of repeats. */
interface Sheet {
  /** Those that have been read, in the sweep's order. */
  rows: number[];
  /** In the order of `gleaner results`. */
  columns: Column[];
  /** Whether each row's values are those of tasks that have succeeded. */
  hasResult: Uint8Array;
  /** The positions of a row's tasks. */
  tasksOf(row: number): number[];
  /** The parameters that the means are over. */
  over: string[];
  /** The id of a row's first task. */
  idOf(row: number): string;
}

interface TaskSheet extends Sheet {
  /** How many tasks have succeeded, how many versions and commands there are, and why some values may be missing. */
  summary: { succeeded: number; versions: number; commands: number; unread: string | null };
}

/** What the table and the charts all show. */
interface Findings {
  sheet: Sheet;
  /** The same without means. */
  plain: TaskSheet;
  /** The rows that pass the filters, sorted. */
  rows: number[];
  /** Those of them that have a result, in the sweep's order. */
  plotted: number[];
  /** The parameters that differ from row to row. */
  params: Column[];
  /** The columns by which rows can be judged. */
  candidates: Column[];
  /** The column by which rows are judged, and whether low or high is best. */
  value: Column | undefined;
  direction: 'low' | 'high' | null;
  /** The place of each of the best rows, from 1. */
  best: Map<number, number>;
  /** The names of the values that have been asked for, and of the rest. */
  shownValues: string[];
  otherValues: string[];
}
