//! The bootstrap tokens of one run: made on first use, shared by its hosts, deleted at its end.

use std::time::{Duration, Instant};

use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::sync::Mutex;

use super::Kube;
use crate::error::{Cause, Result};
use crate::pki::Token;

/// All that a killed run leaves behind lasts this long.
const LIFETIME: Duration = Duration::from_secs(20 * 60);
/// An older token might expire in the middle of a join.
const FRESH: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub struct JoinTokens(Mutex<Vec<(Token, Instant)>>);

impl JoinTokens {
    pub async fn current(&self, kube: &Kube) -> Result<Token> {
        let mut made = self.0.lock().await;
        let fresh = made.last().filter(|(_, at)| at.elapsed() < FRESH);
        if let Some((token, _)) = fresh {
            return Ok(token.clone());
        }
        let token = Token::generate();
        let expiry = (OffsetDateTime::now_utc() + LIFETIME).truncate_to_second();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "bootstrap.kubernetes.io/token",
            "metadata": { "name": format!("bootstrap-token-{}", token.id), "namespace": "kube-system" },
            "stringData": {
                "description": "Made by boot for one run",
                "token-id": token.id,
                "token-secret": token.secret(),
                "expiration": expiry.format(&Rfc3339).or_failed("the clock is out of range")?,
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        let created = kube.create(&secret).await;
        created.map_err(|error| error.within("cannot make a join token"))?;
        made.push((token.clone(), Instant::now()));
        Ok(token)
    }

    pub async fn any(&self) -> bool {
        !self.0.lock().await.is_empty()
    }

    pub async fn delete_all(&self, kube: &Kube) -> Result<()> {
        for (token, _) in self.0.lock().await.drain(..) {
            let secrets = "/api/v1/namespaces/kube-system/secrets";
            kube.delete(&format!("{secrets}/bootstrap-token-{}", token.id))
                .await?;
        }
        Ok(())
    }
}
