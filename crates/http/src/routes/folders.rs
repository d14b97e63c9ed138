//! Folders in the state folder, through which a client on another machine sends inputs and fetches outputs.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use axum::Json;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use gleaner_api::documents::{ErrorCode, FileList, Head, ListedFile};
use gleaner_home::private_folder;
use gleaner_model::Bytes;
use gleaner_service::{Service, blocking, now, uploaded_folder};
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use walkdir::{DirEntry, WalkDir};

use crate::error::{ApiError, Reply};
use crate::extract::{PathParams, QueryParams, declared_length};

const LARGEST_FILE: Bytes = Bytes(16 << 30);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct UploadQuery {
    /// It is a program.
    executable: Option<bool>,
}

fn folder(service: &Service, params: &PathParams) -> Result<PathBuf, ApiError> {
    Ok(uploaded_folder(service.store.home(), &params.get("folder"))?)
}

fn file(service: &Service, params: &PathParams) -> Result<PathBuf, ApiError> {
    let path = params.get("path");
    let is_inside = !path.is_empty() && Path::new(&path).components().all(|part| matches!(part, Component::Normal(_)));
    if !is_inside {
        return Err(ApiError::bad_input(format!(
            "`{path}` is not a path inside the folder; give a relative one, with no `..`"
        )));
    }
    Ok(folder(service, params)?.join(path))
}

fn path_error(error: io::Error) -> ApiError {
    let code = match error.kind() {
        ErrorKind::NotFound => ErrorCode::NotFound,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => ErrorCode::StorageFull,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => ErrorCode::BadInput,
        _ => ErrorCode::Conflict,
    };
    ApiError::new(code, format!("cannot use that path: {}", error.kind()))
}

fn check_length(length: Bytes) -> Result<(), ApiError> {
    if length > LARGEST_FILE {
        return Err(ApiError::new(
            ErrorCode::TooLarge,
            format!("the file has at least {length}, and may have up to {LARGEST_FILE}; send it in parts"),
        ));
    }
    Ok(())
}

/// Put a file in a folder, which is made if need be. It appears whole or not at all, and may be up to 16G.
#[utoipa::path(
    put, path = "/folders/{folder}/{path}", params(("folder" = String, Path), ("path" = String, Path), UploadQuery),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 204, description = "It is there")),
)]
pub(crate) async fn upload(
    State(service): State<Service>,
    params: PathParams,
    QueryParams(query): QueryParams<UploadQuery>,
    request: Request,
) -> Result<StatusCode, ApiError> {
    let path = file(&service, &params)?;
    if let Some(length) = declared_length(request.headers()) {
        check_length(length)?;
    }
    let parent = path.parent().unwrap_or(&path);
    private_folder(parent).map_err(path_error)?;
    let (partial, partial_path) = NamedTempFile::new_in(parent).map_err(path_error)?.into_parts();
    let mode = if query.executable == Some(true) { 0o700 } else { 0o600 };
    partial.set_permissions(PermissionsExt::from_mode(mode)).map_err(path_error)?;

    let mut partial = tokio::fs::File::from_std(partial);
    let mut pieces = request.into_body().into_data_stream();
    let mut length = 0;
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(|error| ApiError::bad_input(format!("the upload broke off: {error}")))?;
        length += piece.len() as u64;
        check_length(Bytes(length))?;
        partial.write_all(&piece).await.map_err(path_error)?;
    }
    partial.flush().await.map_err(path_error)?;
    partial_path.persist(path).map_err(|error| path_error(error.error))?;
    Ok(StatusCode::NO_CONTENT)
}

/// Fetch a file, such as a task's output.
#[utoipa::path(
    get, path = "/folders/{folder}/{path}", params(("folder" = String, Path), ("path" = String, Path)),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")),
)]
pub(crate) async fn download(State(service): State<Service>, params: PathParams) -> Result<Response, ApiError> {
    let path = file(&service, &params)?;
    if !path.is_file() {
        return Err(path_error(ErrorKind::NotFound.into()));
    }
    let file = tokio::fs::File::open(path).await.map_err(path_error)?;
    let body = Body::from_stream(ReaderStream::with_capacity(file, 1 << 16));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

/// The files in a folder.
#[utoipa::path(get, path = "/folders/{folder}", operation_id = "files", params(("folder" = String, Path)), responses((status = 200, description = "The files", body = FileList)))]
pub(crate) async fn list(State(service): State<Service>, params: PathParams) -> Reply<FileList> {
    let folder = folder(&service, &params)?;
    if !folder.is_dir() {
        return Err(path_error(ErrorKind::NotFound.into()));
    }
    let files = blocking(move || files_in(&folder)).await;
    Ok(Json(FileList { head: Head::at(now()), files }))
}

/// Leaves out a file that a task removes meanwhile, and one whose name is not UTF-8, as no request could name it.
fn files_in(folder: &Path) -> Vec<ListedFile> {
    let listed = |file: DirEntry| {
        let path = file.path().strip_prefix(folder).ok()?.to_str()?.into();
        Some(ListedFile { path, size: file.metadata().ok()?.len() })
    };
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).filter_map(listed).collect()
}

/// Remove a folder with all that it holds, unless a live sweep uses it.
#[utoipa::path(delete, path = "/folders/{folder}", operation_id = "remove_folder", params(("folder" = String, Path)), responses((status = 204, description = "It is gone")))]
pub(crate) async fn remove(State(service): State<Service>, params: PathParams) -> Result<StatusCode, ApiError> {
    let folder = folder(&service, &params)?.canonicalize().map_err(path_error)?;
    if let Some(live) = service.store.sweeps().list(0)?.iter().find(|live| Path::new(&live.folder).starts_with(&folder))
    {
        return Err(ApiError::new(
            ErrorCode::Conflict,
            format!("the sweep {} is using that folder; wait for it, or cancel it", live.name),
        ));
    }
    tokio::fs::remove_dir_all(folder).await.map_err(path_error)?;
    Ok(StatusCode::NO_CONTENT)
}
