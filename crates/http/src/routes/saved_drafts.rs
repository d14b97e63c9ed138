//! The drafts that the dashboard saves as they are typed, each a file in the state folder.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gleaner_api::documents::drafts::{DraftList, ListedDraft, SavedDraft};
use gleaner_api::documents::{ErrorCode, Head};
use gleaner_home::private_folder;
use gleaner_service::{Service, blocking, now};
use tempfile::NamedTempFile;

use crate::error::{ApiError, Reply};
use crate::extract::{JsonBody, PathParams};

const SUBMITTED_KEPT: usize = 5;
const LONGEST_ID: usize = 64;
const LONGEST_EXCERPT: usize = 120;

fn folder(service: &Service) -> PathBuf {
    service.store.home().join("drafts")
}

/// Makes the drafts' folder as the dashboard opens, so that typing makes none.
pub(crate) fn make_folder(service: &Service) -> Result<(), ApiError> {
    private_folder(&folder(service)).map_err(file_error)
}

fn file(folder: &Path, id: &str) -> Result<PathBuf, ApiError> {
    if id.len() > LONGEST_ID || !id.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') {
        let advice = format!("use up to {LONGEST_ID} letters, digits and dashes");
        return Err(ApiError::bad_input(format!("`{id}` cannot be a draft's id; {advice}")));
    }
    Ok(folder.join(format!("{id}.json")))
}

fn file_error(error: io::Error) -> ApiError {
    match error.kind() {
        ErrorKind::NotFound => ApiError::new(ErrorCode::NotFound, "there is no such draft"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            ApiError::new(ErrorCode::StorageFull, "the state folder's disk is full")
        }
        _ => ApiError::internal(error),
    }
}

fn read(file: &Path) -> io::Result<SavedDraft> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

/// Leaves out a file that is being written, or is no draft.
fn drafts_in(folder: &Path) -> Vec<ListedDraft> {
    let listed = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.strip_suffix(".json")?.into();
        let SavedDraft { documents, name, submitted, .. } = read(&entry.path()).ok()?;
        let first_task = documents.iter().find_map(|it| Some(&it.text[it.text.find("<task ")?..]));
        let words = first_task.unwrap_or(&documents.first()?.text).split_whitespace();
        let mut letters = words.flat_map(|word| word.chars().chain([' ']));
        let mut excerpt = String::from_iter(letters.by_ref().take(LONGEST_EXCERPT));
        excerpt.extend(letters.next().map(|_| '…'));
        Some(ListedDraft {
            id,
            saved: entry.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64(),
            submitted,
            name,
            files: documents.iter().map(|it| it.name.clone()).filter(|name| !name.is_empty()).collect(),
            size: documents.iter().map(|it| it.text.len()).sum(),
            excerpt,
        })
    };
    let mut drafts = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().filter_map(listed));
    drafts.sort_by(|one, other| other.saved.total_cmp(&one.saved));
    drafts
}

/// The drafts that are saved.
#[utoipa::path(get, path = "/drafts", operation_id = "drafts", responses((status = 200, description = "The drafts", body = DraftList)))]
pub(crate) async fn list(State(service): State<Service>) -> Reply<DraftList> {
    let drafts = blocking(move || drafts_in(&folder(&service))).await;
    Ok(Json(DraftList { head: Head::at(now()), drafts }))
}

/// A draft, as it was saved.
#[utoipa::path(get, path = "/drafts/{draft}", operation_id = "draft", params(("draft" = String, Path)), responses((status = 200, description = "The draft", body = SavedDraft)))]
pub(crate) async fn fetch(State(service): State<Service>, params: PathParams) -> Reply<SavedDraft> {
    let file = file(&folder(&service), &params.get("draft"))?;
    Ok(Json(blocking(move || read(&file)).await.map_err(file_error)?))
}

/// Save a draft under an id of the client's choice. It is replaced whole or not at all.
#[utoipa::path(put, path = "/drafts/{draft}", operation_id = "save_draft", params(("draft" = String, Path)), request_body = SavedDraft, responses((status = 204, description = "It is saved")))]
pub(crate) async fn save(
    State(service): State<Service>,
    params: PathParams,
    JsonBody(draft): JsonBody<SavedDraft>,
) -> Result<StatusCode, ApiError> {
    let folder = folder(&service);
    let path = file(&folder, &params.get("draft"))?;
    let write = move || -> io::Result<()> {
        private_folder(&folder)?;
        let mut partial = NamedTempFile::new_in(&folder)?;
        partial.write_all(&serde_json::to_vec(&draft)?)?;
        partial.persist(path)?;
        if draft.submitted {
            for old in drafts_in(&folder).iter().filter(|it| it.submitted).skip(SUBMITTED_KEPT) {
                fs::remove_file(folder.join(format!("{}.json", old.id)))?;
            }
        }
        Ok(())
    };
    blocking(write).await.map_err(file_error)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Discard a draft, if it is there.
#[utoipa::path(delete, path = "/drafts/{draft}", operation_id = "discard_draft", params(("draft" = String, Path)), responses((status = 204, description = "It is gone")))]
pub(crate) async fn discard(State(service): State<Service>, params: PathParams) -> Result<StatusCode, ApiError> {
    match tokio::fs::remove_file(file(&folder(&service), &params.get("draft"))?).await {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(file_error(error)),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}
