// The documents about a sweep's standing, its tasks' reasons and its stages.

type Counts = Record<Count | 'total', number> & { splits?: SplitProgress[] };

interface Verdict {
  outcome: 'open' | 'lost' | 'overdue' | 'met' | 'missed' | 'void';
  word: string;
  clause: string;
  sentence: string;
}
interface SweepStatus {
  pilot: boolean;
  verdict: Verdict | null;
  notices: string[];
  remarks: string[];
  offers: Record<'pause' | 'resume' | 'cancel' | 'stopped', boolean> & Record<'retry' | 'outdated' | 'parked', number>;
  first_forecast: Quantiles | null;
}

type Retry = { select?: { tasks: string[] }; rerun_changed?: boolean; force?: boolean; max_fails?: number };

type NamedTask = { id: string; label: string };
type TaskReason = { clauses: string[]; named: NamedTask[]; held_up_by: number };
interface TaskRow extends NamedTask {
  keywords: string;
  state: string;
  attempts: number;
  host: string | null;
  elapsed: number | null;
  reason: TaskReason;
}
type Stage = Counts & { name: string; after: number[] };

interface Forecast {
  task_count: number;
}

interface ReportData {
  tasks: Columns<{
    id: string | null;
    label: string;
    keywords: string;
    state: string;
    stage: number;
    reason: number;
  }> & {
    reasons: TaskReason[];
  };
  stages: { stages: Stage[] };
  rest: Forecast | null;
}

interface Source {
  rows(query: URLSearchParams): Promise<{ total: number; rows: TaskRow[] }>;
  stages(): Promise<{ stages: Stage[] }>;
  /** The forecast of what a pilot has left. */
  rest(): Promise<Forecast | null>;
}
