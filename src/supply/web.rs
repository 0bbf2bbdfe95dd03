//! HTTP from the workstation, with its own trusted CAs and proxy variables.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RANGE, RETRY_AFTER};
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode};

use super::retry::Setback;
use crate::error::{Cause, Error, Kind, Result};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// For an answer that is read into memory.
const SMALL_LIMIT: Duration = Duration::from_secs(120);

/// `ca` is PEM, and is trusted beside the system's.
pub fn client(ca: Option<&str>) -> Result<Client> {
    let pem = ca.unwrap_or_default().as_bytes();
    let extra = Certificate::from_pem_bundle(pem).or_usage("a registry's CA is not valid")?;
    let builder = Client::builder()
        .user_agent(concat!("boot/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_LIMIT)
        .read_timeout(SILENCE_LIMIT)
        .tls_certs_merge(extra);
    let built = builder.build();
    built.map_err(|error| Error::failed("cannot set up HTTPS").because(reason(error)))
}

/// Asks for what follows the first `from` bytes. The answer may be a refusal.
pub async fn send(request: RequestBuilder, from: u64) -> Result<Response> {
    let request = match from {
        0 => request,
        _ => request.header(RANGE, format!("bytes={from}-")),
    };
    request.send().await.map_err(lost)
}

/// An error of the kind `Link` if asking again may help.
pub fn accepted(response: Response) -> Result<Response, Setback> {
    let status = response.status();
    let kind = match status {
        _ if status.is_success() => return Ok(response),
        // The cache asked for more than there is, and starts again.
        StatusCode::RANGE_NOT_SATISFIABLE => return Ok(response),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Kind::Link,
        _ if status.is_server_error() => Kind::Link,
        _ => Kind::Failed,
    };
    Err(Setback {
        error: Error::new(kind, format!("the server answered {status}")),
        retry_after: retry_after(response.headers()),
    })
}

/// Seconds, or a date. A date is measured by the server's own clock, since ours may differ.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    if let Ok(seconds) = text(RETRY_AFTER)?.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let now: SystemTime = date(DATE).unwrap_or_else(SystemTime::now);
    date(RETRY_AFTER)?.duration_since(now).ok()
}

pub async fn get(client: &Client, url: &str, from: u64) -> Result<Response, Setback> {
    accepted(send(client.get(url), from).await?)
}

pub async fn read(mut response: Response, limit: u64) -> Result<Vec<u8>> {
    let all = async {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > limit {
                return Err(too_large(limit));
            }
        }
        Ok(bytes)
    };
    let late = |_| Error::link(format!("no whole answer within {SMALL_LIMIT:?}"));
    tokio::time::timeout(SMALL_LIMIT, all).await.map_err(late)?
}

pub fn too_large(limit: u64) -> Error {
    Error::failed(format!("the answer is longer than {limit} bytes"))
}

pub fn lost(error: reqwest::Error) -> Error {
    Error::link(reason(error))
}

/// The innermost cause. The outer ones repeat the URL, which after a redirect may hold a signature.
fn reason(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut inner: &dyn std::error::Error = &error;
    while let Some(source) = inner.source() {
        inner = source;
    }
    inner.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let headers: HeaderMap = HeaderMap::from_iter([
                (DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap()),
                (RETRY_AFTER, text.parse().unwrap()),
            ]);
            assert_eq!(
                retry_after(&headers),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
