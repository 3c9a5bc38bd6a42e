//! The shop whose Canal feed `examples/ods_orders.sql` reads, and the database that it writes.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tamias_test_support::database::Server;
use tamias_test_support::kafka::Broker;

pub(super) const PARTITIONS: usize = 3;
pub(super) const CUSTOMERS: [(&str, &str); 3] = [("Ann", "Oslo"), ("李雷", "杭州"), ("O'Hara", "Cork")];

#[derive(Clone, PartialEq)]
pub(super) struct Order {
    id: usize,
    /// One beyond the last is unknown to the database.
    pub(super) customer: usize,
    pub(super) status: &'static str,
    /// No two versions of any order have the same, but for zero.
    pub(super) cents: u32,
}

impl Order {
    pub(super) fn amount(&self) -> String {
        format!("{}.{:02}", self.cents / 100, self.cents % 100)
    }

    fn placed_at(&self) -> String {
        // The clocks of the job's zone skip this hour.
        format!("2026-03-08 02:{:02}:00", self.id % 60)
    }

    /// A column that the example does not declare.
    pub(super) fn note(&self) -> String {
        format!("version {}", self.cents)
    }

    /// Canal writes each value as a string.
    fn in_canal(&self) -> Value {
        json!({ "id": self.id.to_string(), "customer_id": self.customer.to_string(), "status": self.status,
            "amount": self.amount(), "placed_at": self.placed_at(), "note": self.note() })
    }

    /// What the job makes of it, if it keeps it.
    pub(super) fn cleaned(&self) -> Option<String> {
        let status = self.status.trim().to_lowercase();
        let (name, city) = CUSTOMERS.get(self.customer).unwrap_or(&("NULL", "NULL"));
        let row = format!("{}|{name}|{city}|{status}|{}|{}", self.id, self.amount(), self.placed_at());
        (self.cents > 0 && status != "test").then_some(row)
    }
}

/// An order before and after.
type Change = (Option<Order>, Option<Order>);

/// A shop whose changes Canal sends, and what the job should make of them.
pub(super) struct Shop {
    topic: &'static str,
    rng: SmallRng,
    pub(super) versions: u32,
    pub(super) orders: BTreeMap<usize, Order>,
    /// The orders by the messages so far, which a replay turns back for a moment.
    told: BTreeMap<usize, Order>,
    /// For each order, all the rows that the job should write.
    pub(super) history: BTreeMap<usize, Vec<String>>,
    /// The number of messages in each partition.
    pub(super) sent: [i64; PARTITIONS],
}

impl Shop {
    pub(super) fn new(topic: &'static str) -> Self {
        Self {
            topic,
            rng: SmallRng::seed_from_u64(8),
            versions: 0,
            orders: BTreeMap::new(),
            told: BTreeMap::new(),
            history: BTreeMap::new(),
            sent: [0; PARTITIONS],
        }
    }

    fn change(&mut self, partition: usize) -> Change {
        let id = self.rng.random_range(0..100) * PARTITIONS + partition;
        let statuses = ["placed", " Paid ", "SHIPPED", "returned  ", " Test"];
        self.versions += 1;
        let before = self.orders.remove(&id);
        let after = (before.is_none() || self.rng.random_bool(0.8)).then(|| Order {
            id,
            customer: self.rng.random_range(0..=CUSTOMERS.len()),
            status: statuses[self.rng.random_range(0..statuses.len())],
            cents: if self.rng.random_bool(0.1) { 0 } else { self.versions },
        });
        self.orders.extend(after.clone().map(|order| (id, order)));
        (before, after)
    }

    fn tell(&mut self, (before, after): &Change) -> Value {
        let row = after.as_ref().or(before.as_ref()).unwrap();
        if after.is_none() {
            self.told.remove(&row.id);
        } else if self.told.insert(row.id, row.clone()).as_ref() != Some(row) {
            row.cleaned().into_iter().for_each(|text| self.history.entry(row.id).or_default().push(text));
        }
        let (kind, old) = match (before, after) {
            (Some(before), Some(_)) => ("UPDATE", json!([before.in_canal()])),
            (None, _) => ("INSERT", Value::Null),
            (_, None) => ("DELETE", Value::Null),
        };
        json!({ "database": "shop", "table": "orders", "type": kind, "isDdl": false, "pkNames": ["id"],
            "data": [row.in_canal()], "old": old, "es": 1_772_438_400_000_i64, "ts": 1_772_438_400_100_i64 })
    }

    /// Sends some changes, the last of them twice, among messages that are not about orders.
    pub(super) fn trade(&mut self, kafka: &Broker) {
        for partition in 0..PARTITIONS {
            let changes: Vec<_> = (0..200).map(|_| self.change(partition)).collect();
            let replayed = &changes[self.rng.random_range(150..200)..];
            let mut messages: Vec<_> = changes.iter().chain(replayed).map(|it| self.tell(it)).collect();
            let others = [
                json!({ "database": "shop", "table": "carts", "type": "DELETE", "data": [{ "id": partition.to_string() }] }),
                json!({ "database": "shop", "table": "orders", "type": "ALTER", "isDdl": true, "data": null,
                    "sql": "ALTER TABLE orders ADD note TEXT" }),
            ];
            messages.splice(100..100, others);
            self.sent[partition] += messages.len() as i64;
            let lines: String = messages.iter().map(|message| format!("{message}\n")).collect();
            kafka.produce(self.topic, partition as i32, &lines);
        }
    }

    pub(super) fn table(&self) -> Vec<String> {
        self.orders.values().filter_map(Order::cleaned).collect()
    }
}

/// By key, the rows that a reader of committed messages sees, with `None` for a tombstone.
pub(super) fn upserts(kafka: &Broker, topic: &str) -> BTreeMap<usize, Vec<Option<String>>> {
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in kafka.consume(topic, "%k %s") {
        let (key, value) = line.split_once(' ').unwrap();
        let id = serde_json::from_str::<Value>(key).unwrap()["id"].as_u64().unwrap() as usize;
        let row = serde_json::from_str::<Value>(value).ok().map(|row| {
            let [name, city, status, placed_at] =
                ["customer", "city", "status", "placed_at"].map(|it| row[it].as_str().unwrap_or("NULL"));
            format!("{}|{name}|{city}|{status}|{:.2}|{placed_at}", row["id"], row["amount"].as_f64().unwrap())
        });
        all.entry(id).or_default().push(row);
    }
    all
}

/// Makes a database with the example's tables, and returns its name and its URL.
pub(super) fn create_database(server: &Server) -> (String, String) {
    let database = server.create_database();
    server.execute(Some(&database), include_str!("../../../../examples/data/ods_orders.mysql.sql"));
    for (id, (name, city)) in CUSTOMERS.iter().enumerate() {
        server
            .execute(Some(&database), &format!(r#"INSERT INTO customers VALUES ({id}, "{name}", "{city}")"#));
    }
    let url = format!(
        "jdbc:mysql://127.0.0.1:{}/{database}?useUnicode=true&characterEncoding=utf8&serverTimezone=Asia/Shanghai\
         &rewriteBatchedStatements=true",
        server.port
    );
    (database, url)
}
