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
use gleaner_api::documents::{FileList, Head, ListedFile};
use gleaner_home::private_folder;
use gleaner_model::Bytes;
use gleaner_service::{Service, blocking, now, uploaded_folder};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use walkdir::WalkDir;

use super::extract::{Asked, Named, declared_length};
use super::failure::{Failure, Reply};

const LARGEST_FILE: Bytes = Bytes(16 << 30);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Mode {
    /// It is a program.
    executable: Option<bool>,
}

fn folder(service: &Service, named: &Named) -> Result<PathBuf, Failure> {
    Ok(uploaded_folder(service.store.home(), &named.get("folder"))?)
}

fn file(service: &Service, named: &Named) -> Result<PathBuf, Failure> {
    let path = named.get("path");
    let is_inside = !path.is_empty() && Path::new(&path).components().all(|part| matches!(part, Component::Normal(_)));
    if is_inside {
        Ok(folder(service, named)?.join(path))
    } else {
        Err(Failure::bad_request(format!("`{path}` is not a path inside the folder")))
    }
}

fn refuse(error: io::Error) -> Failure {
    let status = match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StatusCode::INSUFFICIENT_STORAGE,
        ErrorKind::InvalidInput | ErrorKind::InvalidFilename => StatusCode::BAD_REQUEST,
        _ => StatusCode::CONFLICT,
    };
    Failure::new(status, format!("cannot use that path: {}", error.kind()))
}

/// Put a file in a folder, which is made if need be. It appears whole or not at all, and may be up to 16G.
#[utoipa::path(
    put, path = "/folders/{folder}/{path}", params(("folder" = String, Path), ("path" = String, Path), Mode),
    request_body(content = String, content_type = "application/octet-stream"), responses((status = 204, description = "It is there")),
)]
pub(super) async fn upload(
    State(service): State<Service>,
    named: Named,
    Asked(mode): Asked<Mode>,
    request: Request,
) -> Result<StatusCode, Failure> {
    let (path, mut length) = (file(&service, &named)?, 0);
    let fits = |length| {
        if length <= LARGEST_FILE {
            Ok(())
        } else {
            Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a file may be up to {LARGEST_FILE}")))
        }
    };
    fits(declared_length(request.headers()).unwrap_or_default())?;
    let parent = path.parent().unwrap_or(&path);
    let (part, name) =
        private_folder(parent).and_then(|()| tempfile::NamedTempFile::new_in(parent)).map_err(refuse)?.into_parts();
    part.set_permissions(PermissionsExt::from_mode(if mode.executable == Some(true) { 0o700 } else { 0o600 }))
        .map_err(refuse)?;
    let (mut part, mut pieces) = (tokio::fs::File::from_std(part), request.into_body().into_data_stream());
    while let Some(piece) = pieces
        .next()
        .await
        .transpose()
        .map_err(|error| Failure::bad_request(format!("the upload broke off: {error}")))?
    {
        length += piece.len() as u64;
        fits(Bytes(length))?;
        part.write_all(&piece).await.map_err(refuse)?;
    }
    part.flush().await.map_err(refuse)?;
    name.persist(path).map(|()| StatusCode::NO_CONTENT).map_err(|error| refuse(error.error))
}

/// Fetch a file, such as a task's output.
#[utoipa::path(
    get, path = "/folders/{folder}/{path}", params(("folder" = String, Path), ("path" = String, Path)),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")),
)]
pub(super) async fn download(State(service): State<Service>, named: Named) -> Result<Response, Failure> {
    let path = Some(file(&service, &named)?)
        .filter(|path| path.is_file())
        .ok_or_else(|| refuse(ErrorKind::NotFound.into()))?;
    let body =
        Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::open(path).await.map_err(refuse)?, 1 << 16));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

/// The files in a folder.
#[utoipa::path(get, path = "/folders/{folder}", operation_id = "files", params(("folder" = String, Path)), responses((status = 200, description = "The files", body = FileList)))]
pub(super) async fn list(State(service): State<Service>, named: Named) -> Reply<FileList> {
    let folder = Some(folder(&service, &named)?)
        .filter(|folder| folder.is_dir())
        .ok_or_else(|| refuse(ErrorKind::NotFound.into()))?;
    let files = blocking(move || {
        let files =
            WalkDir::new(&folder).sort_by_file_name().into_iter().flatten().filter(|entry| entry.file_type().is_file());
        files
            .filter_map(|file| {
                Some(ListedFile {
                    path: file.path().strip_prefix(&folder).ok()?.to_str()?.into(),
                    size: file.metadata().ok()?.len(),
                })
            })
            .collect()
    });
    Ok(Json(FileList { head: Head::at(now()), files: files.await }))
}

/// Remove a folder with all that it holds, unless a live sweep uses it.
#[utoipa::path(delete, path = "/folders/{folder}", operation_id = "remove_folder", params(("folder" = String, Path)), responses((status = 204, description = "It is gone")))]
pub(super) async fn remove(State(service): State<Service>, named: Named) -> Result<StatusCode, Failure> {
    let folder = folder(&service, &named)?.canonicalize().map_err(refuse)?;
    if let Some(live) = service.store.sweeps().list(0)?.iter().find(|live| Path::new(&live.folder).starts_with(&folder))
    {
        return Err(Failure::new(StatusCode::CONFLICT, format!("the sweep {} is using that folder", live.name)));
    }
    tokio::fs::remove_dir_all(folder).await.map(|()| StatusCode::NO_CONTENT).map_err(refuse)
}
