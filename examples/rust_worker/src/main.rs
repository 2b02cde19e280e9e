//! A worker on nothing but tonic's generated client. It takes runs of the type `sleep`, whose data
//! is a number of milliseconds. It exits when its stream ends, and the runs that it held are handed
//! out again when their leases end. `docs/protocol.md` says how to reconnect and drain instead.

use std::{collections::HashMap, env, error::Error, time::Duration};

use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, transport::Endpoint};

#[allow(clippy::all, dead_code)]
mod pb {
    tonic::include_proto!("dueline.v1");
}
use pb::{Outcome, job_payload::Body, scheduler_service_client::SchedulerServiceClient};

const LEASE: Duration = Duration::from_secs(6);

/// Does the work of one run. Returns its outcome, and the result or the error as JSON.
async fn handle(run: &pb::JobPayload) -> (Outcome, String) {
    if let Some(Body::Data(data)) = &run.body
        && let Ok(ms) = data.parse()
    {
        tokio::time::sleep(Duration::from_millis(ms)).await;
        return (Outcome::Succeeded, format!(r#"{{"slept_ms": {ms}}}"#));
    }
    let error = r#"{"message": "the data must be a whole number of milliseconds"}"#;
    (Outcome::FailedPermanently, error.into())
}

/// Runs the handler until it returns or is told to stop.
async fn attempt(run: pb::JobPayload, stop: oneshot::Receiver<()>) -> pb::RunResult {
    let (outcome, info) = tokio::select! {
        ended = handle(&run) => ended,
        _ = stop => (Outcome::Cancelled, String::new()),
    };
    pb::RunResult {
        run_id: run.id,
        lease_token: run.lease_token,
        outcome: outcome.into(),
        info,
        ..Default::default()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = env::var("DUELINE_ADDRESS").unwrap_or("127.0.0.1:7717".into());
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    // A response may hold several runs of 1 MiB each, which is over tonic's default limit.
    let mut client = SchedulerServiceClient::new(endpoint.connect().await?)
        .max_decoding_message_size(usize::MAX);

    let (outbox, outgoing) = mpsc::unbounded_channel();
    outbox.send(pb::SubscribeRequest {
        worker: Some(pb::Worker {
            worker_id: "rust-example".into(),
            job_types: vec!["sleep".into()],
            capacity: 10,
            lease_ms: LEASE.as_millis().try_into()?,
            ..Default::default()
        }),
        ..Default::default()
    })?;
    let mut call = Request::new(UnboundedReceiverStream::new(outgoing));
    if let Ok(token) = env::var("DUELINE_TOKEN") {
        let bearer = format!("Bearer {token}").parse()?;
        call.metadata_mut().insert("authorization", bearer);
    }
    let mut responses = client.subscribe(call).await?.into_inner();

    // The key is the lease token, as a run can come back while an old try of it is still going.
    // Removing a try drops its sender, which stops its handler.
    let mut held = HashMap::<String, (pb::Lease, oneshot::Sender<()>)>::new();
    let mut handlers = tokio::task::JoinSet::new();
    let mut heartbeat = tokio::time::interval(LEASE / 3);
    loop {
        let mut request = pb::SubscribeRequest::default();
        tokio::select! {
            _ = heartbeat.tick() => request.leases = held.values().map(|h| h.0.clone()).collect(),
            Some(joined) = handlers.join_next() => {
                let result: pb::RunResult = joined?;
                held.remove(&result.lease_token);
                request.results.push(result);
            }
            response = responses.message() => {
                let response = response?.ok_or("the server ended the stream")?;
                for run in response.runs {
                    let (stop, stopped) = oneshot::channel();
                    let (run_id, lease_token) = (run.id.clone(), run.lease_token.clone());
                    let lease = pb::Lease { run_id, lease_token, ..Default::default() };
                    held.insert(run.lease_token.clone(), (lease, stop));
                    handlers.spawn(attempt(run, stopped));
                }
                // A try that has timed out or been lost is no longer held.
                for status in response.leases.iter().filter(|s| s.cancel_requested || !s.held) {
                    held.remove(&status.lease_token);
                }
                for ack in response.acks.iter().filter(|ack| !ack.accepted) {
                    eprintln!("the result of {} was refused: {}", ack.run_id, ack.reason);
                }
                continue;
            }
        }
        outbox.send(request)?;
    }
}
