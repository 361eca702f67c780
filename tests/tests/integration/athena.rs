//! `--dialect athena` beside Trino, which Athena is built on. Trino's answers are kept as data.

use penstock_tests::process::{Workspace, in_target};
use penstock_tests::servers::{Server, python_command};
use serde_json::Value;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/athena");
const ANSWERS: &str = include_str!("../data/athena/answers.jsonl");

fn peer(workspace: &Workspace, args: &[&str]) -> Option<String> {
    let output = python_command(workspace, include_str!("../../peers/athena.py"))?
        .args(args)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

fn tables() -> Option<(Server, Workspace)> {
    let moto = Server::moto()?;
    let workspace = Workspace::new(&moto.endpoint).with("PENSTOCK_DIALECT", "athena");
    peer(&workspace, &["load", DATA])?;
    Some((moto, workspace))
}

/// The last digits of a fraction depend on the order in which it was summed.
fn is_same(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            let [left, right] = [left, right].map(|number| number.as_f64().unwrap());
            (left - right).abs() <= right.abs() * 1e-13
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| is_same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| is_same(left, right)))
        }
        _ => ours == theirs,
    }
}

/// As objects, so that the columns' names count too.
fn rows_of(answer: &Value) -> Option<Value> {
    let names = answer["columns"].as_array()?.iter().map(|name| name.as_str().unwrap());
    let rows = answer["rows"].as_array()?.iter().map(|row| row.as_array().unwrap().iter().cloned());
    Some(rows.map(|row| Value::from_iter(names.clone().zip(row))).collect())
}

#[test]
fn each_query_agrees_with_trino_or_is_refused_and_few_are_refused() {
    let Some((_moto, workspace)) = tables() else { return };
    let answers: Vec<Value> =
        ANSWERS.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let queries = include_str!("../data/athena/queries.sql")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("--"));
    assert!(answers.iter().map(|answer| &answer["sql"]).eq(queries), "run `cargo xtask interop`");
    let (mut refused, mut different) = (Vec::new(), Vec::new());
    for answer in &answers {
        let sql = answer["sql"].as_str().unwrap();
        let run = workspace.start_with("select", |command| command.arg(sql)).wait();
        let ours: Value =
            run.lines().iter().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
        let is_readable = !["Span", "Internal error", "bug in DataFusion", " { "]
            .iter()
            .any(|dump| run.stderr.contains(dump));
        match (run.status, rows_of(answer)) {
            (Some(0), Some(theirs)) if is_same(&ours, &theirs) => {}
            (Some(1 | 2), None) if is_readable => {}
            (Some(1 | 2), Some(_)) if is_readable => {
                refused.push(format!("{sql}\n  {}", run.stderr))
            }
            (_, theirs) => different.push(format!(
                "{sql}\n  {ours} {}  {}\n",
                run.stderr,
                theirs.unwrap_or(answer["error"].clone())
            )),
        }
    }
    println!("{} of {} are refused:\n{}", refused.len(), answers.len(), refused.concat());
    assert!(different.is_empty(), "these differ:\n{}", different.concat());
    assert!(answers.len() >= 150 && refused.len() * 20 <= answers.len());
}

#[test]
#[ignore = "it needs Trino"]
fn the_stored_answers_are_trinos() {
    let (moto, workspace) = tables().unwrap();
    let trino = Server::trino(&moto.endpoint).unwrap();
    let (answers, path) =
        (peer(&workspace, &["ask", DATA, &trino.endpoint]).unwrap(), in_target("answers.jsonl"));
    std::fs::write(&path, &answers).unwrap();
    assert!(answers == ANSWERS, "if the queries have changed, copy {} to {DATA}", path.display());
}
