import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobStatus;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.core.fs.FileSystem;
import org.apache.flink.core.plugin.PluginUtils;
import org.apache.flink.runtime.security.SecurityConfiguration;
import org.apache.flink.runtime.security.SecurityUtils;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.StatementSet;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.util.SerializedThrowable;

/**
 * Submits one job for Tamias, and then is its client. Both directions are lines of JSON: the job and then commands on
 * standard input, so that no secret is in an argument, and events on standard output. It ends with its input.
 */
public class Launcher {
    static final ObjectMapper JSON = new ObjectMapper();
    static final PrintStream EVENTS =
            new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);
    static final long POLL_MILLIS = 250;
    static final long SUBMIT_MINUTES = 10;
    /** Long enough for another JobManager to take over. */
    static final long PATIENCE_NANOS = TimeUnit.MINUTES.toNanos(2);
    /** Held while a savepoint is made, so that its event comes before the job's last. */
    static final Object SAVING = new Object();

    public static void main(String[] args) throws Exception {
        System.setOut(System.err);
        BlockingQueue<String> lines = new LinkedBlockingQueue<>();
        new Thread(() -> {
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(lines::add);
            // Tamias has gone, so a job that is not yet submitted would run unknown to anyone.
            System.exit(0);
        }).start();
        JsonNode request = JSON.readTree(lines.take());
        StatementSet inserts = orEnd(false, () -> plan(request));
        CompletableFuture<Void> deadline = new CompletableFuture<Void>().completeOnTimeout(null, SUBMIT_MINUTES, TimeUnit.MINUTES);
        deadline.thenRun(() -> {
            emit("unsubmitted", "the cluster has not answered within " + SUBMIT_MINUTES + " minutes; look whether it has the job");
            System.exit(1);
        });
        JobClient job = orEnd(true, () ->
                SecurityUtils.getInstalledContext().runSecured(() -> inserts.execute().getJobClient().get()));
        deadline.cancel(false);
        emit("submitted", job.getJobID().toHexString());
        new Thread(() -> follow(job)).start();
        while (true) {
            obey(JSON.readTree(lines.take()), job);
        }
    }

    static StatementSet plan(JsonNode request) throws Exception {
        Configuration config = GlobalConfiguration.loadConfiguration();
        request.get("config").fields().forEachRemaining(e -> config.setString(e.getKey(), e.getValue().asText()));
        FileSystem.initialize(config, PluginUtils.createPluginManagerFromRootFolder(config));
        SecurityUtils.install(new SecurityConfiguration(config));
        List<URL> jars = new ArrayList<>();
        for (String jar : config.getOptional(PipelineOptions.JARS).orElse(List.of())) {
            jars.add(URI.create(jar).toURL());
        }
        ClassLoader loader = new URLClassLoader(jars.toArray(new URL[0]), ClassLoader.getSystemClassLoader());
        Thread.currentThread().setContextClassLoader(loader);
        TableEnvironment tables = TableEnvironment.create(
                EnvironmentSettings.newInstance().withConfiguration(config).withClassLoader(loader).build());
        StatementSet inserts = tables.createStatementSet();
        for (JsonNode statement : request.get("statements")) {
            if (statement.asText().regionMatches(true, 0, "INSERT", 0, 6)) {
                inserts.addInsertSql(statement.asText());
            } else {
                tables.executeSql(statement.asText());
            }
        }
        return inserts;
    }

    static void follow(JobClient job) {
        JobStatus last = null;
        for (long heard = System.nanoTime(); ; ) {
            try {
                Thread.sleep(POLL_MILLIS);
                JobStatus status = job.getJobStatus().get(PATIENCE_NANOS, TimeUnit.NANOSECONDS);
                heard = System.nanoTime();
                if (status.isGloballyTerminalState()) {
                    reportEnd(job, status);
                    return;
                } else if (status != last) {
                    emit("running", (last = status).name());
                }
            } catch (Exception error) {
                if (System.nanoTime() - heard > PATIENCE_NANOS) {
                    emit("lost", reason(error));
                    return;
                }
            }
        }
    }

    static void reportEnd(JobClient job, JobStatus status) {
        synchronized (SAVING) {
            if (status == JobStatus.FINISHED) {
                emit("finished", null);
            } else if (status == JobStatus.CANCELED) {
                emit("canceled", "the job was cancelled");
            } else {
                emit("failed", job.getJobExecutionResult().handle((result, error) -> reason(error)).join());
            }
        }
    }

    static void obey(JsonNode command, JobClient job) {
        if (command.get("command").asText().equals("cancel")) {
            // It fails if the job has ended or the cluster has gone, and `follow` reports both.
            job.cancel().exceptionally(error -> null).join();
            return;
        }
        synchronized (SAVING) {
            try {
                String dir = command.get("dir").asText();
                var savepoint = command.get("command").asText().equals("stop")
                        ? job.stopWithSavepoint(command.get("drains").asBoolean(), dir, SavepointFormatType.CANONICAL)
                        : job.triggerSavepoint(dir, SavepointFormatType.CANONICAL);
                emit("saved", savepoint.get());
            } catch (Exception error) {
                emit("unsaved", reason(error));
            }
        }
    }

    /** Flink plans and submits in one call, so the error tells which step failed. */
    static <T> T orEnd(boolean submits, Callable<T> action) {
        try {
            return action.call();
        } catch (Throwable error) {
            boolean isOfCluster = submits && "Failed to execute sql".equals(error.getMessage());
            emit(isOfCluster ? "unsubmitted" : "refused", reason(error));
            System.exit(1);
            return null;
        }
    }

    /** The two innermost causes: mostly where, and what. Each is cut before any plan, list or stack trace. */
    static String reason(Throwable error) {
        List<String> messages = new ArrayList<>();
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            String message = cause.getMessage() == null && !(cause instanceof SerializedThrowable)
                    ? cause.getClass().getSimpleName() : String.valueOf(cause.getMessage());
            int remote = message.lastIndexOf("Caused by: ");
            message = message.substring(remote < 0 ? 0 : remote + "Caused by: ".length());
            message = message.split("\n\tat |\n+(Table options are|Supported options|Available |Supported signatures)")[0];
            String text = message.replaceFirst("^([\\w$]+\\.)+[\\w$]+(Exception|Error): ", "").strip().replaceAll("\\s*\n\\s*", " ");
            if (messages.isEmpty() || !messages.get(messages.size() - 1).contains(text)) {
                messages.add(text);
            }
        }
        return String.join("\n  ", messages.subList(Math.max(0, messages.size() - 2), messages.size()));
    }

    static void emit(String event, String text) {
        EVENTS.println(JSON.createObjectNode().put("event", event).put("text", text));
    }
}
