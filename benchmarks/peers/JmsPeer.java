// The jms workloads, done by ActiveMQ's own Java client.
//
//   java -cp '/usr/share/java/slf4j-nop.jar:/usr/share/activemq/lib/*' JmsPeer.java ARGUMENTS
//
//   send URL QUEUE FILE CONNECTIONS BATCH
//       Sends each line of FILE as a persistent TextMessage; the connections take equal parts.
//       BATCH 1 is one synchronous send per row. A larger BATCH is that many rows to a transaction.
//   read URL QUEUE COUNT BATCH
//       Takes COUNT messages. BATCH 1 acknowledges each; a larger BATCH commits that many at once.
//
// URL is the OpenWire port, such as tcp://127.0.0.1:61616. The one line of output is
// {"messages": N, "seconds": S, "cpu_seconds": C}, which leaves out starting the JVM and reading FILE.

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

public class JmsPeer {
    public static void main(String[] args) throws Exception {
        // Otherwise the client looks up its host name and opens a port on every interface.
        System.setProperty("activemq.idgenerator.hostname", "localhost");
        System.setProperty("activemq.idgenerator.localport", "1");
        ConnectionFactory factory = new ActiveMQConnectionFactory(args[1]);
        String queue = args[2];
        int batch = Integer.parseInt(args[args.length - 1]);

        List<Callable<Integer>> tasks = new ArrayList<>();
        if (args[0].equals("read")) {
            tasks.add(() -> read(factory, queue, Integer.parseInt(args[3]), batch));
        } else {
            List<String> rows = Files.readAllLines(Path.of(args[3]));
            int connections = Integer.parseInt(args[4]);
            for (int i = 0; i < connections; i++) {
                List<String> part = rows.subList(rows.size() * i / connections, rows.size() * (i + 1) / connections);
                tasks.add(() -> send(factory, queue, part, batch));
            }
        }

        ExecutorService threads = Executors.newFixedThreadPool(tasks.size());
        Duration cpuBefore = cpu();
        long start = System.nanoTime();
        int messages = 0;
        try {
            for (Future<Integer> result : threads.invokeAll(tasks)) {
                messages += result.get();
            }
        } finally {
            threads.shutdown();
        }
        System.out.printf(Locale.ROOT, "{\"messages\": %d, \"seconds\": %.3f, \"cpu_seconds\": %.3f}%n",
                messages, (System.nanoTime() - start) / 1e9, cpu().minus(cpuBefore).toMillis() / 1e3);
    }

    static Duration cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow();
    }

    static Session session(Connection connection, int batch) throws JMSException {
        return connection.createSession(batch > 1, batch > 1 ? Session.SESSION_TRANSACTED : Session.AUTO_ACKNOWLEDGE);
    }

    static void commitIfDue(Session session, int done, int total, int batch) throws JMSException {
        if (batch > 1 && (done % batch == 0 || done == total)) {
            session.commit();
        }
    }

    static int send(ConnectionFactory factory, String queue, List<String> rows, int batch) throws JMSException {
        Connection connection = factory.createConnection();
        try {
            Session session = session(connection, batch);
            MessageProducer producer = session.createProducer(session.createQueue(queue));
            int done = 0;
            for (String row : rows) {
                producer.send(session.createTextMessage(row));
                commitIfDue(session, ++done, rows.size(), batch);
            }
            return done;
        } finally {
            connection.close();
        }
    }

    static int read(ConnectionFactory factory, String queue, int count, int batch) throws JMSException {
        Connection connection = factory.createConnection();
        try {
            Session session = session(connection, batch);
            MessageConsumer consumer = session.createConsumer(session.createQueue(queue));
            connection.start();
            for (int done = 1; done <= count; done++) {
                TextMessage message = (TextMessage) consumer.receive(30_000);
                if (message == null || message.getText().isEmpty()) {
                    throw new IllegalStateException("message " + done + " of " + count + " is missing or empty");
                }
                commitIfDue(session, done, count, batch);
            }
            return count;
        } finally {
            connection.close();
        }
    }
}
