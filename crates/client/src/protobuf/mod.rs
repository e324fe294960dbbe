//! Lists and watches of pods and nodes in protobuf, which costs the API server and us less than JSON.
//!
//! A client of this module decodes only the fields that placement reads, and hands them on as JSON,
//! at about a seventh of the object's size. So kube's watcher and the engine's views serve both
//! encodings, and there is one set of rules for what a field means.

mod field;
mod meta;
mod node;
mod pod;
mod terms;
mod volume;

use std::io;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use kube::{Client, client::Body};
use prost::Message;
use serde::Serialize;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader};
use tower::BoxError;

use self::meta::{Envelope, List, Status, WatchEvent};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
const ACCEPTED: &str = "application/vnd.kubernetes.protobuf, application/json";
/// Every encoded object begins with these bytes.
const MAGIC: &[u8] = b"k8s\0";
/// client-go has the same limit for one event of a watch.
const MAX_EVENT_BYTES: usize = 16 << 20;

type Translated = UnsyncBoxBody<Bytes, BoxError>;

trait Object: Message + Default + Serialize + 'static {}

impl<T: Message + Default + Serialize + 'static> Object for T {}

/// A client that is good only for listing and watching pods.
pub fn pods(client: &Client) -> Client {
    translating::<pod::Pod>(client.clone())
}

/// A client that is good only for listing and watching nodes.
pub fn nodes(client: &Client) -> Client {
    translating::<node::Node>(client.clone())
}

fn translating<T: Object>(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| send::<T>(client.clone(), request));
    Client::new(service, namespace)
}

async fn send<T: Object>(
    client: Client,
    mut request: Request<Body>,
) -> Result<Response<Translated>, BoxError> {
    request
        .headers_mut()
        .insert(header::ACCEPT, HeaderValue::from_static(ACCEPTED));
    let (mut head, body) = client.send(request).await?.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);

    let content_type = head
        .headers
        .get(header::CONTENT_TYPE)
        .map(HeaderValue::to_str);
    let body = match content_type {
        Some(Ok(PROTOBUF_STREAM)) => translate_watch::<T>(body),
        Some(Ok(PROTOBUF)) => {
            let json = translate_answer::<T>(body.collect_bytes().await?)?;
            Full::from(json).map_err(BoxError::from).boxed_unsync()
        }
        _ => body.map_err(BoxError::from).boxed_unsync(),
    };
    Ok(Response::from_parts(head, body))
}

fn open(mut bytes: Bytes) -> Result<Envelope, BoxError> {
    if !bytes.starts_with(MAGIC) {
        return Err("the API server's protobuf has no Kubernetes header".into());
    }
    Ok(Envelope::decode(bytes.split_off(MAGIC.len()))?)
}

/// The answer is a page of a list, or a refusal.
fn translate_answer<T: Object>(bytes: Bytes) -> Result<Vec<u8>, BoxError> {
    let envelope = open(bytes)?;
    if envelope.is_status() {
        return Ok(serde_json::to_vec(&Status::decode(envelope.raw)?)?);
    }

    let list = List::decode(envelope.raw)?;
    let mut json = br#"{"metadata":"#.to_vec();
    serde_json::to_writer(&mut json, &list.metadata.unwrap_or_default())?;

    json.extend(br#","items":["#);
    for (position, item) in list.items.into_iter().enumerate() {
        if position > 0 {
            json.push(b',');
        }
        serde_json::to_writer(&mut json, &T::decode(item)?)?;
    }
    json.extend(b"]}");
    Ok(json)
}

/// After an error kube reads no more of the stream, and watches again from the last event.
fn translate_watch<T: Object>(body: Body) -> Translated {
    let bytes = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let events = LengthDelimitedCodec::builder()
        .max_frame_length(MAX_EVENT_BYTES)
        .new_read(bytes);

    let lines = events.map(|event| Ok(Frame::data(translate_event::<T>(event?.freeze())?.into())));
    BodyExt::boxed_unsync(StreamBody::new(lines))
}

/// Returns one line of a watch in JSON.
fn translate_event<T: Object>(bytes: Bytes) -> Result<Vec<u8>, BoxError> {
    #[derive(Serialize)]
    struct Line<'a, T> {
        r#type: &'a str,
        object: Typed<'a, T>,
    }

    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed<'a, T> {
        api_version: &'a str,
        kind: &'a str,
        #[serde(flatten)]
        fields: T,
    }

    fn line<T: Object>(event_type: &str, envelope: Envelope) -> Result<Vec<u8>, BoxError> {
        let types = envelope.type_meta.unwrap_or_default();
        let object = Typed {
            api_version: &types.api_version,
            kind: &types.kind,
            fields: T::decode(envelope.raw)?,
        };

        let mut json = Vec::with_capacity(2048);
        serde_json::to_writer(
            &mut json,
            &Line {
                r#type: event_type,
                object,
            },
        )?;
        json.push(b'\n');
        Ok(json)
    }

    let event = WatchEvent::decode(bytes)?;
    let envelope = open(event.object.unwrap_or_default().raw)?;
    if envelope.is_status() {
        line::<Status>(&event.r#type, envelope)
    } else {
        line::<T>(&event.r#type, envelope)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A field that holds bytes, text or a message, of fewer than 128 bytes.
    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, content.len() as u8], content].concat()
    }

    fn event(event_type: &str, kind: &str, object: &[u8]) -> Bytes {
        let envelope = [
            MAGIC,
            &field(1, &field(2, kind.as_bytes())),
            &field(2, object),
        ]
        .concat();
        [
            field(1, event_type.as_bytes()),
            field(2, &field(1, &envelope)),
        ]
        .concat()
        .into()
    }

    fn translated(event: Bytes) -> Value {
        serde_json::from_slice(&translate_event::<pod::Pod>(event).unwrap()).unwrap()
    }

    #[test]
    fn text_that_is_not_utf8_does_not_stop_the_watch() {
        let annotation = field(12, &[field(1, b"note"), field(2, b"caf\xe9")].concat());
        let line = translated(event("ADDED", "Pod", &field(1, &annotation)));

        assert_eq!(
            line["object"]["metadata"]["annotations"],
            json!({"note": "caf\u{fffd}"})
        );
    }

    #[test]
    fn an_expired_watch_is_an_error_that_kube_knows() {
        let code_410 = [6 << 3, 0x9a, 0x03];
        let status = [&field(2, b"Failure"), &field(4, b"Expired"), &code_410[..]].concat();
        let line = translated(event("ERROR", "Status", &status));

        let event: kube::core::WatchEvent<Value> = serde_json::from_value(line).unwrap();
        assert!(matches!(event, kube::core::WatchEvent::Error(status) if status.code == 410));
    }

    #[test]
    fn a_cut_event_is_an_error_and_never_a_smaller_object() {
        let whole = event("ADDED", "Pod", &field(1, &field(1, b"name")));
        for length in 0..whole.len() {
            assert!(
                translate_event::<pod::Pod>(whole.slice(..length)).is_err(),
                "{length}"
            );
        }
    }
}
