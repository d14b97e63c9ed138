//! Removing the folders that runs have kept on hosts.

use futures_util::future::join_all;

use super::contact::Contact;
use super::scratch::Scratch;
use crate::actuators::Dialer;
use crate::store::{KnownHost, Store, StoreError};

/// For each host that had any: its name, and how many runs' folders went, or why none did.
pub(crate) async fn clean(store: &Store) -> Result<Vec<(String, Result<usize, String>)>, StoreError> {
    Scratch::sweep_up(store.home());
    let dialer = Dialer::new(store.home());
    let mut cleanings = Vec::new();
    for known in store.known_hosts()? {
        let (folders, dialer) = (store.kept(known.key)?, &dialer);
        if !folders.is_empty() {
            cleanings.push(async move {
                (
                    known.host.name.clone(),
                    clean_host(&known, folders, dialer, store).await.map_err(|error| error.to_string()),
                )
            });
        }
    }
    Ok(join_all(cleanings).await)
}

async fn clean_host(
    known: &KnownHost,
    folders: Vec<String>,
    dialer: &Dialer,
    store: &Store,
) -> Result<usize, Box<dyn std::error::Error>> {
    let contact = Contact::open(&known.host, dialer, store).await?;
    let removed = contact.connection.worker.remove(folders.clone()).await;
    contact.close().await;
    removed?;
    store.forget_kept(known.key, &folders)?;
    Ok(folders.len())
}
