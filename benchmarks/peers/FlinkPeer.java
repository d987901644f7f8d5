// Runs Nexmark queries in one warm Flink. Each line of standard input is a request, with tabs between its fields:
// "time" or "check", the number of events, a folder for output, and the path of a file of SQL statements.
// The last statement is the query. The answer is one line of JSON.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

public class FlinkPeer {
    /** The side input of query 13. */
    public static class Label extends ScalarFunction {
        private transient Map<Long, String> labels;

        @Override
        public void open(FunctionContext context) {
            labels = new HashMap<>();
            for (long id = 0; id < 10_000; id++) {
                labels.put(id, "Label " + id);
            }
        }

        public String eval(Long id) {
            return labels.get(id);
        }
    }

    public static void main(String[] args) throws Exception {
        var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        var requests = new BufferedReader(new InputStreamReader(System.in));
        // Flink's threads would keep the process alive after a failure.
        Thread.currentThread().setUncaughtExceptionHandler((thread, failure) -> {
            failure.printStackTrace();
            System.exit(1);
        });
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            String[] request = line.split("\t");
            long began = System.nanoTime(), cpu = system.getProcessCpuTime();
            run(request[0].equals("check"), Long.parseLong(request[1]), Path.of(request[2]), Files.readString(Path.of(request[3])));
            System.out.println("{\"seconds\":" + (System.nanoTime() - began) / 1e9
                + ",\"cpu_seconds\":" + (system.getProcessCpuTime() - cpu) / 1e9 + "}");
        }
        System.exit(0);
    }

    static void run(boolean check, long events, Path folder, String script) throws Exception {
        // One task for each operator, state on the heap, no checkpoints: Flink's least CPU time for each event.
        var settings = new Configuration();
        settings.setString("parallelism.default", "1");
        settings.setString("pipeline.object-reuse", "true");
        settings.setString("table.local-time-zone", "UTC");
        settings.setString("table.exec.mini-batch.enabled", "true");
        settings.setString("table.exec.mini-batch.allow-latency", "1s");
        settings.setString("table.exec.mini-batch.size", "50000");
        for (String server : List.of("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host")) {
            settings.setString(server, "127.0.0.1");
        }
        var streams = StreamExecutionEnvironment.createLocalEnvironment(settings);
        var tables = StreamTableEnvironment.create(streams);
        tables.createTemporarySystemFunction("label", Label.class);
        tables.createTemporaryView("events", streams.fromSequence(0, events - 1), Schema.newBuilder()
            .columnByExpression("n", "f0")
            .columnByExpression("ts", "TO_TIMESTAMP_LTZ(1767225600000 + f0 / 10, 3)")
            .watermark("ts", "ts - INTERVAL '0.001' SECOND")
            .build());
        String[] statements = script.replace("FOLDER", folder.toUri() + "log").split(";\n");
        for (int i = 0; i < statements.length - 1; i++) {
            tables.executeSql(statements[i]);
        }
        Table result = tables.sqlQuery(statements[statements.length - 1]);
        if (check) {
            Files.write(folder.resolve("out.jsonl"), finalRows(result));
        } else if (List.of(tables.listTables()).contains("sink")) {
            result.executeInsert("sink").await();
        } else {
            result.executeInsert(TableDescriptor.forConnector("blackhole").build()).await();
        }
    }

    /** Applies the changelog of a query, and returns the rows that are left as JSON. No value needs escapes. */
    static List<String> finalRows(Table result) throws Exception {
        List<String> names = result.getResolvedSchema().getColumnNames(), rows = new ArrayList<>();
        Map<String, Integer> counts = new HashMap<>();
        try (var changes = result.execute().collect()) {
            while (changes.hasNext()) {
                Row row = changes.next();
                List<String> members = new ArrayList<>();
                for (int i = 0; i < names.size(); i++) {
                    Object value = row.getField(i);
                    if (value instanceof java.time.LocalDateTime time) {
                        value = time.toInstant(java.time.ZoneOffset.UTC);
                    }
                    String quote = value instanceof String || value instanceof Instant ? "\"" : "";
                    members.add("\"" + names.get(i) + "\":" + quote + value + quote);
                }
                boolean adds = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
                counts.merge("{" + String.join(",", members) + "}", adds ? 1 : -1, Integer::sum);
            }
        }
        counts.forEach((row, count) -> rows.addAll(java.util.Collections.nCopies(count, row)));
        return rows;
    }
}
