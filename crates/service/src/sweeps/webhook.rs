//! Posting a notification in the form that its receiver takes.

use gleaner_collectors::monitoring::{describe_failure, http_client};
use reqwest::Url;
use serde_json::{Value, json};

/// Discord refuses a longer message.
const LONGEST_DISCORD_MESSAGE: usize = 2000;

pub(crate) struct Webhook {
    url: Url,
    receiver: Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Receiver {
    /// Takes the whole document. Slack and its kin show the `text` of that.
    Json,
    Discord,
    Teams,
    Ntfy,
}

impl Receiver {
    const NAMES: [(&str, Self); 4] =
        [("json", Self::Json), ("discord", Self::Discord), ("teams", Self::Teams), ("ntfy", Self::Ntfy)];

    fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default();
        let is_under =
            |domains: &[&str]| domains.iter().any(|domain| format!(".{host}").ends_with(&format!(".{domain}")));
        if is_under(&["discord.com", "discordapp.com"]) && !url.path().ends_with("/slack") {
            Self::Discord
        } else if is_under(&["webhook.office.com", "logic.azure.com", "api.powerplatform.com"]) {
            Self::Teams
        } else if host.starts_with("ntfy.") {
            Self::Ntfy
        } else {
            Self::Json
        }
    }

    /// The type and the text of a request's body. Users' words in the message stay words, and mention nobody.
    fn body(self, document: &Value) -> (&'static str, String) {
        let text = document["text"].as_str().unwrap_or_default();
        let body = match self {
            Self::Ntfy => return ("text/plain; charset=utf-8", text.into()),
            Self::Json => document.clone(),
            Self::Discord => {
                let content = String::from_iter(text.chars().take(LONGEST_DISCORD_MESSAGE));
                json!({ "content": content, "allowed_mentions": { "parse": [] } })
            }
            Self::Teams => {
                let block = json!({ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] });
                let card = json!({ "type": "AdaptiveCard", "version": "1.2", "body": [block] });
                let attachment = json!({ "contentType": "application/vnd.microsoft.card.adaptive", "content": card });
                json!({ "type": "message", "attachments": [attachment] })
            }
        };
        ("application/json", body.to_string())
    }
}

impl Webhook {
    /// Reads an http or https URL, before which the receiver may be named, as in `ntfy+https://`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let named = Receiver::NAMES
            .into_iter()
            .find_map(|(name, receiver)| Some((receiver, text.strip_prefix(name)?.strip_prefix('+')?)));
        let url = Url::parse(named.map_or(text, |(_, url)| url))
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))?;
        Some(Self { receiver: named.map_or_else(|| Receiver::of(&url), |(receiver, _)| receiver), url })
    }

    /// The error does not show the URL, which often holds a secret.
    pub(super) async fn post(&self, document: &Value) -> Result<(), String> {
        let (kind, body) = self.receiver.body(document);
        let describe = |error| describe_failure(error, &self.url);
        let client = http_client(self.url.scheme() == "https").build().map_err(describe)?;
        let response =
            client.post(self.url.clone()).header("content-type", kind).body(body).send().await.map_err(describe)?;
        match response.status() {
            status if status.is_client_error() || status.is_server_error() => {
                Err(format!("the receiver answered {status}"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receiver_is_known_by_its_address_or_by_name() {
        for (url, receiver) in [
            ("https://hooks.slack.com/services/a", Receiver::Json),
            ("https://discord.com/api/webhooks/1/a", Receiver::Discord),
            ("https://discord.com/api/webhooks/1/a/slack", Receiver::Json),
            ("https://notdiscord.com/", Receiver::Json),
            ("https://prod-1.westeurope.logic.azure.com:443/workflows/a", Receiver::Teams),
            ("json+https://prod-1.westeurope.logic.azure.com/workflows/a", Receiver::Json),
            ("https://ntfy.sh/topic", Receiver::Ntfy),
            ("ntfy+http://push.lab/topic", Receiver::Ntfy),
        ] {
            assert_eq!(Webhook::parse(url).map(|webhook| webhook.receiver), Some(receiver), "{url}");
        }
        assert!(["ftp://lab/", "pager+https://lab/", "ntfy+"].into_iter().all(|url| Webhook::parse(url).is_none()));
    }

    #[test]
    fn each_receiver_gets_the_message_in_its_own_form() {
        let document = json!({ "text": "@everyone", "name": "s" });
        let body = |receiver: Receiver| serde_json::from_str::<Value>(&receiver.body(&document).1).unwrap();
        assert_eq!(body(Receiver::Json), document);
        assert_eq!(body(Receiver::Discord), json!({ "content": "@everyone", "allowed_mentions": { "parse": [] } }));
        assert_eq!(body(Receiver::Teams)["attachments"][0]["content"]["body"][0]["inlines"][0]["text"], "@everyone");
        assert_eq!(Receiver::Ntfy.body(&document).1, "@everyone");
    }
}
