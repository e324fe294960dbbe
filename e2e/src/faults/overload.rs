//! Far more reviews than the webhook can answer, and callers that send slowly.

use std::{
    io::Read,
    net::TcpStream,
    time::{Duration, Instant},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use super::{load, spread};
use crate::{
    TIMEOUT, becomes,
    cluster::Cluster,
    merged, scrape, usage,
    webhook::{Authority, Standalone, review_of},
    yaml,
};

/// This is more callers than a replica lets wait.
const CALLERS: usize = 700;

/// A replica keeps this many connections open.
const CONNECTIONS: usize = 2048;

/// `steps` sets what a review costs, so that two cores can offer many times the capacity. Returns
/// the peak memory.
pub fn run(span: Duration, steps: usize) -> f64 {
    let files = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    )
    .unwrap();

    let cluster = Cluster::bare("overload");
    cluster.install_definitions();
    let pods = yaml(
        "{resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], \
             resources: [pods]}]}",
    );
    let spec = json!({
        "matchConstraints": pods,
        "validations": [{"expression": format!("lists.range({steps}).all(n, n >= 0)")}],
    });
    cluster.create(&merged(
        load::policy(),
        &json!({"spec": {"rules": [{"name": "costly", "spec": spec}]}}),
    ));

    let webhook = Standalone::start(&cluster, Authority::default(), &[]);
    let review = review_of(&load::pod("p", 0)).to_string();
    let is_allowed = || {
        webhook
            .connect(None)
            .post("/validate", &review)
            .is_ok_and(|(_, answer)| answer.contains("\"allowed\":true"))
    };
    becomes(is_allowed, true);

    let capacity = flood(&webhook, &review, 4, span / 4).answered as f64 / (span / 4).as_secs_f64();
    let Flood {
        answered,
        mut refusals,
        mut probes,
    } = flood(&webhook, &review, CALLERS, span);
    assert!(answered > 0 && !refusals.is_empty() && is_allowed());
    let [served, refused] =
        [answered, refusals.len()].map(|count| count as f64 / span.as_secs_f64());
    println!(
        "Capacity {capacity:.0} reviews a second; offered {:.1} times that: \
         {served:.0} answered and {refused:.0} refused",
        (served + refused) / capacity
    );
    println!(
        "Refusals: {}; probes: {}",
        spread(&mut refusals),
        spread(&mut probes)
    );

    let began = Instant::now();
    let idle = Vec::from_iter(
        (0..CALLERS).map(|_| TcpStream::connect(("127.0.0.1", webhook.port)).unwrap()),
    );
    std::thread::scope(|scope| {
        let send_slowly = || {
            webhook
                .connect(None)
                .send("/validate", "application/json", 1 << 20, "{")
                .unwrap()
                .0
        };
        let slow = Vec::from_iter((0..CALLERS / 4).map(|_| scope.spawn(send_slowly)));
        while !slow.iter().all(|caller| caller.is_finished()) {
            assert!(is_allowed());
            std::thread::sleep(Duration::from_millis(200));
        }
        assert!(slow.into_iter().all(|caller| caller.join().unwrap() == 408));
    });

    for mut socket in &idle {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    println!(
        "{CALLERS} idle and {} slow connections were closed within {:.1?}, \
         while reviews were answered",
        CALLERS / 4,
        began.elapsed()
    );

    let mut kept = Vec::new();
    while kept.len() <= CONNECTIONS {
        let mut connection = webhook.connect(None);
        if connection.post("/mutate", &review).is_err() {
            break;
        }
        kept.push(connection);
    }
    assert!(
        (CONNECTIONS / 2..=CONNECTIONS).contains(&kept.len()),
        "{} connections were kept",
        kept.len()
    );

    let count = kept.len();
    let peak = usage::peak_memory(webhook.process.0.id());
    drop(kept);
    becomes(is_allowed, true);
    println!("{count} connections were kept, and the next was closed; peak {peak:.0} MiB");
    peak
}

struct Flood {
    /// How many reviews were answered.
    answered: usize,
    /// How long each refusal took.
    refusals: Vec<Duration>,
    /// How long each readiness probe took.
    probes: Vec<Duration>,
}

fn flood(webhook: &Standalone, review: &str, callers: usize, span: Duration) -> Flood {
    let open = |_| {
        let mut connection = webhook.connect(None);
        connection.post("/mutate", review).unwrap();
        connection
    };

    let mut connections = Vec::from_iter((0..callers).map(open));
    let gate = std::sync::Barrier::new(callers + 1);
    std::thread::scope(|scope| {
        let call = |connection: &mut crate::webhook::Connection| {
            gate.wait();
            let began = Instant::now();
            let mut outcomes = Vec::new();
            while began.elapsed() < span {
                let sent = Instant::now();
                let (status, _) = connection.post("/validate", review).unwrap();
                assert!([200, 429].contains(&status), "{status}");
                if began.elapsed() < span {
                    outcomes.push((status, sent.elapsed()));
                }
                if status == 429 {
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            outcomes
        };
        let threads = Vec::from_iter(
            connections
                .iter_mut()
                .map(|connection| scope.spawn(move || call(connection))),
        );

        gate.wait();
        let mut probes = Vec::new();
        while !threads.iter().all(|caller| caller.is_finished()) {
            let sent = Instant::now();
            assert_eq!(scrape::get(webhook.metrics_port, "/readyz").unwrap().0, 200);
            probes.push(sent.elapsed());
            std::thread::sleep(Duration::from_millis(100));
        }

        let (answered, refused): (Vec<_>, Vec<_>) = threads
            .into_iter()
            .flat_map(|caller| caller.join().unwrap())
            .partition(|(status, _)| *status == 200);
        Flood {
            answered: answered.len(),
            refusals: refused.into_iter().map(|(_, time)| time).collect(),
            probes,
        }
    })
}
