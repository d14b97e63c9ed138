// The documents of the page that submits. src/documents/drafts.rs describes them.

type DraftDocument = { name: string; text: string; edited: boolean };
interface Draft {
  documents: DraftDocument[];
  base: string;
  folder: string;
  name: string;
  deadline: string;
  submitted: boolean;
}
interface ListedDraft {
  id: string;
  saved: number;
  submitted: boolean;
  name: string;
  files: string[];
  size: number;
  excerpt: string;
}
interface DraftCheck {
  at: number;
  sweep: { tasks: number; hosts: string[]; drained: { id: string; drained_as: string }[]; warnings: Message[] } | null;
  errors: Message[];
  folder: string | null;
  folder_error: Message | null;
  joins: boolean;
  name_error: Message | null;
  deadline: number | null;
  deadline_error: Message | null;
}
type DraftPreview = { forecast: Forecast & { warnings: Message[] }; plan: Plan };
