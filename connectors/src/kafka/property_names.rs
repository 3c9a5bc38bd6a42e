//! The names under `properties.`, sorted by who has them: Java's consumer, its producer, a topic, or librdkafka.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use tamias_runtime::{Error, Result};

/// Whether a table is read or written. One definition serves for both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Source,
    Sink,
}

impl Role {
    /// Whether `key` is only for the other role. Java's clients pass over such a property, whatever its value.
    pub(super) fn passes_over(self, key: &str) -> bool {
        match self {
            Self::Source => OF_PRODUCERS.contains(&key),
            Self::Sink => OF_CONSUMERS.contains(&key),
        }
    }
}

/// Whether Java's client has a property that librdkafka knows by the same name.
pub(super) fn is_shared_with_java(key: &str) -> bool {
    [OF_CONSUMERS, OF_PRODUCERS, OF_BOTH, WITHOUT_EFFECT].iter().any(|names| names.contains(&key))
        || ["sasl.kerberos.", "sasl.oauthbearer."].iter().any(|start| key.starts_with(start))
}

/// Java's consumer and producer both have these, and librdkafka knows their names.
const OF_BOTH: &[&str] = &[
    "bootstrap.servers",
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "connections.max.idle.ms",
    "metadata.max.age.ms",
    "metadata.recovery.rebootstrap.trigger.ms",
    "metadata.recovery.strategy",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "sasl.jaas.config",
    "sasl.mechanism",
    "security.protocol",
    "socket.connection.setup.timeout.ms",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.location",
];

/// Java's consumer has these and its producer does not. The last is Flink's own.
const OF_CONSUMERS: &[&str] = &[
    "allow.auto.create.topics",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "check.crcs",
    "enable.auto.commit",
    "fetch.max.bytes",
    "fetch.max.wait.ms",
    "fetch.min.bytes",
    "group.id",
    "isolation.level",
    "key.deserializer",
    "max.partition.fetch.bytes",
    "value.deserializer",
    "commit.offsets.on.checkpoint",
];

/// Java's producer has these and its consumer does not.
const OF_PRODUCERS: &[&str] = &[
    "acks",
    "batch.size",
    "buffer.memory",
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.type",
    "compression.zstd.level",
    "delivery.timeout.ms",
    "enable.idempotence",
    "key.serializer",
    "linger.ms",
    "max.in.flight.requests.per.connection",
    "max.request.size",
    "partitioner.class",
    "partitioner.ignore.keys",
    "retries",
    "transaction.timeout.ms",
    "transaction.two.phase.commit.enable",
    "transactional.id",
    "value.serializer",
];

/// The settings of a topic, and those by which a broker makes one. No client applies them, and Java's passes over them.
pub(super) const OF_TOPICS: &[&str] = &[
    "auto.create.topics.enable",
    "cleanup.policy",
    "default.replication.factor",
    "delete.retention.ms",
    "errors.deadletterqueue.group.enable",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "local.retention.bytes",
    "local.retention.ms",
    "max.compaction.lag.ms",
    "max.decompressed.message.bytes",
    "max.message.bytes",
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.difference.max.ms",
    "message.timestamp.type",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "num.partitions",
    "preallocate",
    "remote.copy.lag.bytes",
    "remote.copy.lag.ms",
    "remote.log.copy.disable",
    "remote.log.delete.on.disable",
    "remote.storage.enable",
    "replication.factor",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
];

/// They tune the Java client's polling, buffers, metrics or membership of a group, or are left over from its old versions.
/// Partitions are assigned here without a group.
pub(super) const WITHOUT_EFFECT: &[&str] = &[
    "bootstrap.resolve.timeout.ms",
    "buffer.memory.allocation.strategy",
    "enable.metrics.push",
    "exclude.internal.topics",
    "flink.partition-discovery.interval-millis",
    "group.instance.id",
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "max.block.ms",
    "max.poll.interval.ms",
    "max.poll.records",
    "metadata.max.idle.ms",
    "metric.reporters",
    "metrics.num.samples",
    "metrics.recording.level",
    "metrics.sample.window.ms",
    "partition.assignment.strategy",
    "partition.discovery.interval.ms",
    "partitioner.adaptive.partitioning.enable",
    "partitioner.availability.timeout.ms",
    "poll.timeout.ms",
    "register.consumer.metrics",
    "register.producer.metrics",
    "session.timeout.ms",
    "socket.connection.setup.timeout.max.ms",
    "zookeeper.connect",
];

/// librdkafka's own that would break a guarantee, or have it load or run other code. Each stands for all that it starts.
pub(super) const RESERVED: &[&str] = &[
    "auto.commit.enable",
    "delivery.report.",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "log.",
    "metadata.broker.list",
    "offset.store.",
    "plugin.",
    "sasl.kerberos.",
    "ssl.engine.",
    "ssl.providers",
    "statistics.",
    "test.",
    "topic.blacklist",
    "transactional.id",
];

/// Fails if librdkafka would refuse what the property `key` has become. `own` are the properties that the caller
/// reads by itself, which are suggested for a misspelt `key`.
pub(super) fn check(key: &str, name: &str, value: &str, own: &[&str]) -> Result<()> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            let common = [
                "bootstrap.servers",
                "security.protocol",
                "sasl.jaas.config",
                "sasl.mechanism",
                "isolation.level",
            ];
            Err(Error::invalid_option(format!("the Kafka client here has no `properties.{key}`"))
                .help("Tamias's client is librdkafka, which has its own properties and stand-ins for most of Java's")
                .suggest(key, common.into_iter().chain(own.iter().copied())))
        }
        Err(KafkaError::ClientConfig(_, reason, ..)) => {
            Err(Error::invalid_option(format!("`properties.{key}` is not valid: {}", reason.trim())))
        }
        Err(_) => Err(Error::invalid_option(format!("`properties.{key}` holds a NUL character"))),
    }
}
