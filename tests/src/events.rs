//! Records as services really log them: nested, with optional keys in any order, and of 200 bytes
//! to 20 KB. The same id always gives the same record.

use fastrand::Rng;

const SIZES: std::ops::RangeInclusive<usize> = 200..=20_000;

const SERVICES: [&str; 6] = ["checkout", "cart", "search", "billing", "gateway", "inventory"];
const WORDS: [&str; 24] = [
    "order", "payment", "session", "cache", "request", "upstream", "retry", "token", "item",
    "customer", "stock", "invoice", "timeout", "accepted", "declined", "created", "missing",
    "expired", "for", "after", "from", "with", "was", "not",
];
const CITIES: [&str; 8] =
    ["London", "Austin", "Zürich", "Toronto", "São Paulo", "Sydney", "Berlin", "東京"];
const AGENTS: [&str; 3] = [
    "curl/8.5.0",
    "okhttp/4.12.0",
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
];

/// One line of JSON. Most are a few hundred bytes, and the mean is about 1 KB.
pub fn event(id: usize) -> String {
    let mut writer = Writer(Rng::with_seed(id as u64));
    loop {
        let event = writer.event(id);
        if SIZES.contains(&event.len()) {
            return event;
        }
    }
}

fn quoted(text: impl AsRef<str>) -> String {
    serde_json::Value::from(text.as_ref()).to_string()
}

struct Writer(Rng);

/// A key, the percentage of objects that have it, and what makes its value.
type Member<'a> = (&'a str, u8, &'a dyn Fn(&mut Writer) -> String);

impl Writer {
    fn object(&mut self, members: &[Member<'_>]) -> String {
        let mut written = Vec::new();
        for (key, percent, value) in members {
            if self.0.u8(..100) < *percent {
                written.push(format!("\"{key}\":{}", value(self)));
            }
        }
        self.0.shuffle(&mut written);
        format!("{{{}}}", written.join(","))
    }

    /// Usually a few items, and now and then nearly `most`.
    fn some(&mut self, most: usize, item: impl Fn(&mut Self) -> String) -> Vec<String> {
        let count = (most as f64).powf(self.0.f64()) as usize;
        (0..count).map(|_| item(self)).collect()
    }

    fn list(&mut self, most: usize, item: impl Fn(&mut Self) -> String) -> String {
        format!("[{}]", self.some(most, item).join(","))
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn words(&mut self, most: usize) -> String {
        let count = self.0.usize(2..=most);
        Vec::from_iter((0..count).map(|_| self.pick(&WORDS))).join(" ")
    }

    /// Its last digit is not 0, so every JSON library spells it the same way.
    fn decimal(&mut self, below: u32) -> String {
        format!("{}.{}{}", self.0.u32(..below), self.0.u8(..10), self.0.u8(1..10))
    }

    fn event(&mut self, id: usize) -> String {
        let time = |it: &mut Self| {
            let (minute, second) = (id / 6000 % 60, id / 100 % 60);
            quoted(format!("2026-01-02T03:{minute:02}:{second:02}.{:03}Z", it.0.u16(..1000)))
        };
        self.object(&[
            ("id", 100, &|_| id.to_string()),
            ("time", 100, &time),
            ("level", 100, &|it| quoted(it.pick(&["info", "info", "info", "warn", "error"]))),
            ("service", 100, &|it| quoted(it.pick(&SERVICES))),
            ("message", 100, &|it| quoted(it.words(12))),
            ("trace_id", 70, &|it| quoted(format!("{:032x}", it.0.u128(..)))),
            ("sampled", 40, &|it| it.0.bool().to_string()),
            ("tags", 30, &|it| it.list(8, |it| quoted(it.pick(&WORDS)))),
            ("client", 90, &Self::client),
            ("user", 60, &Self::user),
            ("http", 70, &Self::http),
            ("error", 8, &Self::error),
            ("spans", 10, &|it| it.list(150, Self::span)),
        ])
    }

    fn client(&mut self) -> String {
        let geo = |it: &mut Self| {
            it.object(&[
                ("city", 100, &|it| quoted(it.pick(&CITIES))),
                ("lat", 100, &|it| it.decimal(90)),
                ("lon", 100, &|it| format!("-{}", it.decimal(180))),
            ])
        };
        self.object(&[
            ("ip", 100, &|it| quoted(format!("203.0.113.{}", it.0.u8(..)))),
            ("port", 60, &|it| it.0.u16(1024..).to_string()),
            ("geo", 40, &geo),
        ])
    }

    fn user(&mut self) -> String {
        let number = self.0.u16(..5000);
        self.object(&[
            ("id", 100, &|_| number.to_string()),
            ("email", 80, &|_| quoted(format!("user{number}@example.com"))),
            ("roles", 50, &|it| it.list(4, |it| quoted(it.pick(&["buyer", "seller", "admin"])))),
            ("team", 20, &|it| it.pick(&["null", r#""north""#, r#""south""#]).into()),
        ])
    }

    fn http(&mut self) -> String {
        let headers = |it: &mut Self| {
            it.object(&[
                ("accept", 80, &|_| quoted("application/json")),
                ("user_agent", 90, &|it| quoted(it.pick(&AGENTS))),
                ("etag", 20, &|it| quoted(format!("W/\"{:08x}\"", it.0.u32(..)))),
            ])
        };
        self.object(&[
            ("method", 100, &|it| quoted(it.pick(&["GET", "GET", "POST", "PUT"]))),
            ("path", 100, &|it| quoted(format!("/{}/{}", it.pick(&WORDS), it.0.u32(..100_000)))),
            ("status", 100, &|it| it.pick(&["200", "200", "200", "404", "500"]).into()),
            ("bytes", 90, &|it| it.0.u16(..).to_string()),
            ("millis", 90, &|it| it.decimal(900)),
            ("headers", 60, &headers),
        ])
    }

    fn error(&mut self) -> String {
        let frame = |it: &mut Self| {
            let (service, class, line) = (it.pick(&SERVICES), it.pick(&WORDS), it.0.u8(..8) * 31);
            format!("at com.example.{service}.{class}.Handler.handle(Handler.java:{line})")
        };
        self.object(&[
            ("kind", 100, &|it| quoted(it.pick(&["TimeoutException", "IllegalStateException"]))),
            ("message", 100, &|it| quoted(format!("{}: \"{}\"", it.words(6), it.pick(&WORDS)))),
            ("stack", 100, &|it| quoted(it.some(250, frame).join("\n\t"))),
        ])
    }

    fn span(&mut self) -> String {
        let attributes = |it: &mut Self| {
            it.object(&[
                ("peer", 100, &|it| quoted(it.pick(&SERVICES))),
                ("rows", 50, &|it| it.0.u8(..).to_string()),
                ("cached", 50, &|it| it.0.bool().to_string()),
            ])
        };
        self.object(&[
            ("span_id", 100, &|it| quoted(format!("{:016x}", it.0.u64(..)))),
            ("name", 100, &|it| quoted(it.words(3))),
            ("millis", 100, &|it| it.decimal(200)),
            ("attributes", 70, &attributes),
        ])
    }
}
