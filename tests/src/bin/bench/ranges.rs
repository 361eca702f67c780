//! One large object on slow connections, beside one GET.

use std::io::Read;
use std::process::Stdio;

use bytes::Bytes;
use penstock_tests::servers::config;
use penstock_tests::simulator::Simulator;

use crate::clock::timed;
use crate::report::Report;
use crate::workload;

pub fn run(report: &mut Report) {
    let (simulator, block) = (Simulator::start(1), workload::object());
    let object = Bytes::from(block.repeat((1_usize << 30).div_ceil(block.len())));
    simulator.put("large", object.clone());
    simulator.state().bytes_per_second = Some(50e6);
    let get = async {
        let config = aws_sdk_s3::config::Builder::from(&config(&simulator.endpoint).await)
            .force_path_style(true)
            .build();
        let (mut body, mut bytes) = (
            aws_sdk_s3::Client::from_conf(config)
                .get_object()
                .bucket("logs")
                .key("large")
                .send()
                .await
                .unwrap()
                .body,
            0,
        );
        while let Some(chunk) = body.try_next().await.unwrap() {
            bytes += chunk.len();
        }
        assert_eq!(bytes, object.len());
    };
    let ((), plain) = timed(|| tokio::runtime::Runtime::new().unwrap().block_on(get));
    let (rss, ours) = timed(|| {
        let mut running = simulator
            .workspace()
            .start_with("run --from s3://logs/large", |command| command.stdout(Stdio::piped()));
        let (mut pipe, mut read) = (running.child.stdout.take().unwrap(), vec![0; block.len()]);
        let rss = std::thread::scope(|scope| {
            scope.spawn(|| {
                object.chunks(block.len()).for_each(|expected| {
                    assert!(pipe.read_exact(&mut read).is_ok() && read == expected)
                })
            });
            running.peak_rss()
        });
        running.wait().exits(0);
        rss >> 20
    });
    let [plain_rate, our_rate] = [plain, ours].map(|seconds| object.len() as f64 / 1e6 / seconds);
    assert!(rss < 512);
    let names = ["one GET: MB a second", "penstock: MB a second", "penstock: peak RSS in MiB"];
    report.note("1 GiB", names, [plain_rate, our_rate, rss as f64]);
    report.table("Reader | MB a second");
    report.row(format!("One GET | {plain_rate:.0}"));
    report.row(format!("penstock, with a peak RSS of {rss} MiB | {our_rate:.0}"));
    report.at_least("Rate, over one GET's", plain / ours, 4.0);
    report.headline(format!(
        "One large object, at 50 MB a second for each connection | {our_rate:.0} MB a second | {:.1} times one GET",
        plain / ours
    ));
}
