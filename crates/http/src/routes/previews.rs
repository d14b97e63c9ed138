//! Makes forecasts and plans for a request, for as long as its client is there.

use gleaner_service::{SweepPreview, blocking};

/// Does slow work with the preview on another thread. A request whose client goes away is dropped, and the preview's
/// forecasts then stop.
pub(crate) async fn work_on<T: Send + 'static>(
    preview: SweepPreview,
    work: impl FnOnce(SweepPreview) -> T + Send + 'static,
) -> T {
    let _interest = preview.interest();
    blocking(|| work(preview)).await
}
