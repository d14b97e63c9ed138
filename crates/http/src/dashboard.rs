//! The dashboard: a loopback port that is opened on request, and the page that it serves.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse};
use axum::{Extension, Json, Router};
use gleaner_api::documents::charts::{Dashboard, DashboardWanted};
use gleaner_api::documents::{ErrorCode, Head};
use gleaner_service::{Service, now};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::time::sleep;
use utoipa::IntoParams;

use crate::error::{ApiError, Reply};
use crate::extract::{JsonBody, QueryParams};
use crate::guard::{Guard, check_access};
use crate::listeners::serve_tcp;
use crate::routes::saved_drafts;
use crate::web;

/// An on-demand service waits this long for the page, as an ssh tunnel may have to be made first.
const TIME_TO_OPEN: Duration = Duration::from_secs(600);

/// The ports that have been opened for the dashboard. Only requests on the Unix socket carry this, so only they can
/// open one.
pub(crate) struct DashboardPorts {
    routes: Router,
    /// The number and the key of each port.
    open: Mutex<Vec<(u16, String)>>,
}

impl DashboardPorts {
    pub(crate) fn serving(routes: Router) -> Extension<Arc<Self>> {
        Extension(Arc::new(Self { routes, open: Mutex::default() }))
    }

    async fn open(&self, wanted: Option<u16>, service: &Service) -> Result<(u16, String), ApiError> {
        let mut open = self.open.lock().await;
        if let Some(found) = open.iter().find(|(port, _)| wanted.is_none_or(|wanted| wanted == *port)) {
            return Ok(found.clone());
        }
        let wanted = wanted.unwrap_or(0);
        let taken = |error| {
            ApiError::new(
                ErrorCode::Conflict,
                format!("cannot listen on port {wanted}: {error}; give another --port, or none for any that is free"),
            )
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await.map_err(taken)?;
        let port = listener.local_addr().map_err(taken)?.port();
        let key = gleaner_home::secret()?;
        let routes =
            self.routes.clone().layer(from_fn_with_state(Arc::new(Guard::for_browser(&key, port)), check_access));
        tokio::spawn(serve_tcp(listener, routes, service.stopping.clone()));
        tracing::info!(port, "dashboard opened");
        open.push((port, key.clone()));
        Ok((port, key))
    }
}

/// Serve the dashboard on a loopback port. This route is only on the Unix socket.
#[utoipa::path(post, path = "/dashboard", operation_id = "dashboard", request_body = Option<DashboardWanted>, responses((status = 200, description = "Where it is", body = Dashboard)))]
pub(crate) async fn open(
    State(service): State<Service>,
    ports: Option<Extension<Arc<DashboardPorts>>>,
    JsonBody(wanted): JsonBody<DashboardWanted>,
) -> Reply<Dashboard> {
    let ports =
        ports.ok_or_else(|| ApiError::new(ErrorCode::Forbidden, "ask on the Unix socket, as `gleaner ui` does"))?;
    let (port, key) = ports.open(wanted.port, &service).await?;
    // With a full disk the dashboard is of use all the same, and it says that drafts are not saved.
    if saved_drafts::make_folder(&service).is_err() {
        tracing::warn!("cannot make the folder for drafts");
    }
    let presence = service.presence();
    tokio::spawn(async move {
        sleep(TIME_TO_OPEN).await;
        drop(presence);
    });
    Ok(Json(Dashboard { head: Head::at(now()), port, url: format!("http://127.0.0.1:{port}/?key={key}") }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PresenceQuery {
    seconds: Option<u16>,
}

/// Answer only after so many seconds. A service that was started on demand stays while a request waits.
#[utoipa::path(get, path = "/presence", params(PresenceQuery), responses((status = 204, description = "The time is up, or the service stops")))]
pub(crate) async fn presence(
    State(service): State<Service>,
    QueryParams(query): QueryParams<PresenceQuery>,
) -> StatusCode {
    service.stopping.run_until_cancelled(sleep(Duration::from_secs(query.seconds.unwrap_or(0).into()))).await;
    StatusCode::NO_CONTENT
}

pub(crate) async fn page() -> Result<impl IntoResponse, ApiError> {
    // The rest of the policy is in the page, but browsers take this part only from a header.
    Ok(([(header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")], Html(web::dashboard()?)))
}
