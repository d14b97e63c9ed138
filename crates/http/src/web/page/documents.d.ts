// The parts of the API's documents that the page reads. src/documents describes them.

type Plot = import('uplot');
type PlotOptions = import('uplot').Options;
type PlotData = import('uplot').AlignedData;
type PlotAxis = import('uplot').Axis;

type Count = 'waiting' | 'running' | 'done' | 'reused' | 'failed' | 'blocked' | 'cancelled' | 'postponed' | 'skipped';
type Quantiles = { p10: number; p50: number; p90: number };
type Decision = 'rerun_changed' | 'rerun_changed_and_force' | 'keep' | 'force';
type Message = {
  message: string;
  code?: string;
  suggestion?: string;
  decisions?: Decision[];
  line?: number;
  column?: number;
  file?: string;
};

type SplitProgress = { label: string; unit: string; total: number; done: number; share: number };

interface SweepStatus extends Record<Count, number> {
  at: number;
  number: number;
  name: string;
  state: string;
  reason: string | null;
  folder: string;
  policy: string;
  submitted: number;
  ended: number | null;
  deadline: number | null;
  total: number;
  splits?: SplitProgress[];
  sharing: { priority: number; share: number; limit: number | null; account: string | null; urgent: string };
  unknown: string | null;
  no_forecast: string | null;
  forecast: { seconds: Quantiles; basis: string; caveat: string | null; troubled: boolean } | null;
  chance: { words: string; reason: string | null } | null;
  failing: string | null;
  hanging_count: number;
  hanging: { task: string; label: string; host: string; reason: string; command: string }[];
  hosts: {
    id: string;
    state: string | null;
    problem: string | null;
    running: number;
    done: number;
    records?: number;
  }[];
}

type Trouble = {
  task: string;
  label: string;
  host: string;
  reason: string | null;
  cause: string | null;
  error: string | null;
  stderr: string;
};
type Summary = { failures: Trouble[] };

interface Stay {
  slots: number;
  outcome: string;
  copy: boolean;
  assigned: number;
  start: number;
  end: number;
  collected: number;
  yielded: number;
}
interface Bar extends Stay {
  task: number;
  host: string;
}
type Columns<Row> = { [Field in keyof Row]: Row[Field][] };
type AttemptColumns = Columns<Stay & { task: number; host: number }> & { chunks?: [number, number][] };
type Curve = { made: number; percentiles: number[] };

interface Timeline {
  at: number;
  revision: number;
  next: number;
  more: boolean;
  hosts: string[];
  ended: AttemptColumns;
  running: AttemptColumns;
  forecast: Curve | null;
}
interface FirstPlan extends Columns<Record<'task' | 'host' | 'slot' | 'slots' | 'start' | 'end', number>> {
  made: number;
  relative: boolean;
  critical_path: number[];
  hosts: string[];
}
interface ParameterRun {
  name: string;
  first: number;
  count: number;
  stride: number;
  values: number[];
  labels: string[] | null;
}
type Layout = { revision: number; plan: FirstPlan | null; parameters: ParameterRun[]; workflow: boolean };

interface Attempt {
  number?: number;
  host: string;
  outcome: string;
  copy: boolean;
  start: number;
  end: number | null;
  yielded: number | null;
  reason?: string | null;
  peak_memory?: number | null;
  kept?: string | null;
  chunk?: string | null;
}
type Task = { id: string; label: string; state: string; argv: string[]; attempts: Attempt[] };

interface ReportData {
  status: SweepStatus;
  summary: Summary;
  timeline: Timeline;
  layout: Layout;
  failed: Record<number, [Task, string, string]>;
}

interface HostStatus {
  id: string;
  state: string;
  reason: string;
  aliases: string[];
  pooled: boolean;
  reserved: boolean;
  running: number;
  cores: number | null;
  speed: number | null;
  memory: number | null;
  warnings: string[];
}
interface Fit {
  declared: boolean;
  utilization: number;
  arrival_rate: number;
  service_mean: number;
  service_deviation: number;
}
interface HostLoad {
  id: string;
  cores: number | null;
  sampled: number | null;
  recorded: number | null;
  fit: Fit | null;
  owners: (number | null)[];
  watched: number[];
  outages: number[];
  guests: number[];
}
type PastForecast = Quantiles & { began: number; command: string; tasks: number; elapsed: number | null };
type LoadList = { at: number; start: number; step: number; hosts: HostLoad[]; forecasts: PastForecast[] };
type Score = { cases: number; coverage: number; median_error: number };
type Backtest = { single: { auto: { by_work: (Score & { work: number })[] } } | null };

interface Forecast {
  at: number;
  seconds: Quantiles | null;
  percentiles?: number[];
  basis: string;
  caveat?: string | null;
  chance?: SweepStatus['chance'];
  done: number;
  deadline?: number;
  hosts: { id: string; used: boolean; tasks: number; reason: string }[];
}
interface Plan {
  relative: boolean;
  critical_path?: string[];
  assignments: { task: string; host: string; slot: number; slots: number; start: number; end: number }[];
}

/** Where a sweep's view gets what it shows: the service, or a report's own data. */
interface Source {
  status(): Promise<SweepStatus>;
  timeline(after: number): Promise<Timeline>;
  layout(): Promise<Layout>;
  summary(): Promise<Summary>;
  /** By position or by id. */
  task(which: number | string): Promise<Task>;
  /** `null` if it is not to be had. */
  log(task: Task, stream: 'stdout' | 'stderr', attempt?: number): Promise<string | null>;
  /** A report has none of these. `get` reads any route under the sweep's own. */
  get?<T>(path: string): Promise<T>;
  steer?(verb: string, body?: object): Promise<void>;
  saveReport?(name: string): Promise<void>;
}

/** What a tab of a sweep shows. `refresh` is called with each new status. */
type Panel = { node: HTMLElement; refresh(status: SweepStatus): Promise<void> };
/** The rest of the address `#/sweeps/SWEEP/TAB/PATH?QUERY`, with each part of the path decoded. */
type Place = { path: string[]; query: URLSearchParams };

/** `refresh` gives the seconds until it is due again. */
type View = { node: HTMLElement; refresh(): Promise<number> };
