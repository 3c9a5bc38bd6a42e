//! The two Nexmark queries that the comparison with Flink leaves out.

use itertools::Itertools;

use crate::support::{file_table, numbers, session, table};

#[test]
fn q6_is_the_mean_of_each_sellers_last_ten_winning_prices() {
    let folder = tempfile::tempdir().unwrap();
    // Auction `n` is open from second `10 n` to `10 n + 5`. Its bids of `n` and `3 n` are in time; that of 999 is not.
    let auctions = (1..=24).map(|n| format!("{n},{},{},{}", n % 2, 10 * n, 10 * n + 5)).join("\n");
    let bids = (1..=24).flat_map(|n| {
        [(n, 1), (3 * n, 2), (999, 6)].map(|(price, at)| format!("{n},{price},{}", 10 * n + at))
    });
    let script = file_table(folder.path(), "auction", "id INT, seller INT, opens INT, expires INT", "csv", &auctions)
        + &file_table(folder.path(), "bid", "auction INT, price DOUBLE, placed INT", "csv", &bids.format("\n").to_string())
        + "WITH winning AS (
             SELECT a.seller, b.price, b.placed FROM auction a JOIN bid b ON a.id = b.auction AND b.placed BETWEEN a.opens AND a.expires
             QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC) = 1
           ), recent AS (
             SELECT seller, price FROM winning QUALIFY ROW_NUMBER() OVER (PARTITION BY seller ORDER BY placed DESC) <= 10
           )
           SELECT seller, AVG(price) FROM recent GROUP BY seller";
    for parallelism in ["1", "3"] {
        let tables = session(&[("parallelism.default", parallelism), ("tamias.batch-size", "5")]);
        assert_eq!(table(&tables, &script), "0, 45.0 | 1, 42.0");
    }
}

#[test]
fn q13_adds_a_side_input_to_each_bid() {
    let folder = tempfile::tempdir().unwrap();
    let script = numbers("auctions", 5)
        + &file_table(folder.path(), "side_input", "`key` BIGINT, `value` STRING", "csv", "0,zero\n1,one\n")
        + "SELECT b.n, s.`value` FROM (SELECT *, PROCTIME() AS p_time FROM auctions) b
           JOIN side_input FOR SYSTEM_TIME AS OF b.p_time AS s ON MOD(b.n, 3) = s.`key`";
    assert_eq!(table(&session(&[("parallelism.default", "2")]), &script), "1, one | 3, zero | 4, one");
}
