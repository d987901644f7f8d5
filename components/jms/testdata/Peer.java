// A Java program on the other side of a queue: java Peer.java FACTORY_CLASS URL
//
// It reads commands, whose words are parted by tabs, and ends each answer with a line that has only a dot:
//
//   send QUEUE                   sends a TextMessage, a MapMessage and a BytesMessage
//   kinds QUEUE                  sends one message of every kind, with values of every type
//   compress                     compresses what it sends from then on
//   read QUEUE COUNT [SELECTOR]  prints what JMS shows of each message, as a line of JSON
//   ask QUEUE queue|topic        sends a request whose reply goes to a temporary destination, and prints the reply

import java.io.*;
import java.util.*;
import javax.jms.*;
import javax.jms.Queue;

public class Peer {
    static Session session;

    public static void main(String[] args) throws Exception {
        // Otherwise the client looks up its host name and opens a port on every interface.
        System.setProperty("activemq.idgenerator.hostname", "localhost");
        System.setProperty("activemq.idgenerator.localport", "1");
        ConnectionFactory factory = (ConnectionFactory) Class.forName(args[0]).getConstructor(String.class).newInstance(args[1]);
        Connection connection = factory.createConnection();
        connection.start();
        session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line = commands.readLine(); line != null; line = commands.readLine()) {
                String[] words = line.split("\t");
                switch (words[0]) {
                    case "send" -> send(session.createProducer(session.createQueue(words[1])));
                    case "kinds" -> kinds(session.createProducer(session.createQueue(words[1])));
                    case "compress" -> connection.getClass().getMethod("setUseCompression", boolean.class).invoke(connection, true);
                    case "ask" -> ask(session.createQueue(words[1]), words[2]);
                    default -> print(session.createConsumer(session.createQueue(words[1]), words.length > 3 ? words[3] : null),
                        Integer.parseInt(words[2]));
                }
                System.out.println(".");
            }
        } finally {
            connection.close();
        }
    }

    static void print(MessageConsumer consumer, int count) throws JMSException {
        for (int i = 0; i < count; i++) {
            Message message = consumer.receive(30_000);
            System.out.println(message == null ? "null" : json(describe(message)));
        }
        consumer.close();
    }

    static void ask(Queue queue, String kind) throws JMSException {
        Destination back = kind.equals("topic") ? session.createTemporaryTopic() : session.createTemporaryQueue();
        MessageConsumer replies = session.createConsumer(back);
        TextMessage request = session.createTextMessage("{\"n\":20}");
        request.setJMSReplyTo(back);
        request.setJMSCorrelationID(kind);
        session.createProducer(queue).send(request);
        print(replies, 1);
    }

    static TextMessage text() throws JMSException {
        TextMessage text = session.createTextMessage("caf\u00e9 \ud83d\ude00 \0 end");
        text.setJMSCorrelationID("c:1");
        text.setJMSType("order");
        text.setJMSReplyTo(session.createTopic("replies"));
        text.setIntProperty("count", 7);
        text.setStringProperty("note", " two\nlines: a\\c \u00e9");
        return text;
    }

    static BytesMessage bytes() throws JMSException {
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {1, 0, -1});
        return bytes;
    }

    static void send(MessageProducer producer) throws JMSException {
        producer.send(text(), DeliveryMode.PERSISTENT, 7, 3_600_000);
        MapMessage map = session.createMapMessage();
        map.setString("kept", "yes");
        producer.send(map);
        producer.send(bytes(), DeliveryMode.NON_PERSISTENT, 4, 0);
    }

    static void kinds(MessageProducer producer) throws JMSException {
        producer.send(text(), DeliveryMode.PERSISTENT, 4, 3_600_000);

        MapMessage map = session.createMapMessage();
        map.setLong("id", Long.MIN_VALUE);
        map.setString("name", "caf\u00e9");
        map.setDouble("price", 0.1);
        map.setBytes("blob", new byte[] {1, 0, -1});
        map.setChar("side", 'B');
        map.setStringProperty("JMSXGroupID", "g");
        map.setIntProperty("JMSXGroupSeq", 2);
        map.setStringProperty("type", "not JMSType");
        map.setBooleanProperty("ok", true);
        map.setByteProperty("b", (byte) -128);
        map.setShortProperty("s", (short) -300);
        map.setIntProperty("qty", 100);
        map.setLongProperty("timestamp", Long.MAX_VALUE);
        map.setFloatProperty("f", 0.1f);
        map.setDoubleProperty("d", Double.NEGATIVE_INFINITY);
        producer.send(map);

        StreamMessage stream = session.createStreamMessage();
        stream.writeInt(2);
        stream.writeString("two \ud83d\ude00");
        stream.writeFloat(2.5f);
        stream.writeBytes(new byte[] {2});
        stream.writeString(null);
        producer.send(stream);

        producer.send(session.createObjectMessage("an object"));
        Message empty = session.createMessage();
        empty.setIntProperty("qty", 9);
        producer.send(empty);
        producer.send(bytes());
    }

    // typed shows the class of all but strings.
    static Object typed(Object value) {
        if (value == null || value instanceof String || value instanceof byte[]) {
            return value;
        }
        return value.getClass().getSimpleName() + " " + value;
    }

    static Map<String, Object> describe(Message message) throws JMSException {
        Map<String, Object> seen = new TreeMap<>();
        if (message instanceof TextMessage text) {
            seen.put("text", text.getText());
        } else if (message instanceof BytesMessage bytes) {
            byte[] body = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(body);
            seen.put("bytes", body);
        } else if (message instanceof MapMessage map) {
            Map<String, Object> entries = new TreeMap<>();
            for (Object name : Collections.list((Enumeration<?>) map.getMapNames())) {
                entries.put((String) name, typed(map.getObject((String) name)));
            }
            seen.put("map", entries);
        } else if (message instanceof StreamMessage stream) {
            seen.put("stream", typed(stream.readObject()) + ", " + stream.readObject() + ", " + typed(stream.readObject()));
        } else if (message instanceof ObjectMessage object) {
            seen.put("object", object.getObject());
        }
        seen.put("persistent", message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT);
        seen.put("priority", message.getJMSPriority());
        long expires = message.getJMSExpiration();
        seen.put("hours_to_live", expires == 0 ? null : Math.round((expires - System.currentTimeMillis()) / 3.6e6));
        seen.put("correlation_id", message.getJMSCorrelationID());
        seen.put("jms_type", message.getJMSType());
        Destination back = message.getJMSReplyTo();
        seen.put("reply_to", back == null ? null : back instanceof Queue q ? "queue " + q.getQueueName() : "topic " + ((Topic) back).getTopicName());
        for (Object key : Collections.list((Enumeration<?>) message.getPropertyNames())) {
            String name = (String) key;
            if (!name.startsWith("_") && !name.equals("JMSXDeliveryCount") && !name.equals("JMSType")) { // the brokers' own
                seen.put(name, typed(message.getObjectProperty(name)));
            }
        }
        seen.remove("JMSXGroupSeq", "Integer 0");
        seen.values().removeIf(value -> value == null);
        return seen;
    }

    static String json(Object value) {
        if (value instanceof Map<?, ?> map) {
            StringJoiner entries = new StringJoiner(",", "{", "}");
            map.forEach((name, entry) -> entries.add(json(name) + ":" + json(entry)));
            return entries.toString();
        }
        if (value instanceof byte[] bytes) {
            return json(Base64.getEncoder().encodeToString(bytes));
        }
        if (value instanceof String text) {
            StringBuilder quoted = new StringBuilder("\"");
            text.chars().forEach(c -> quoted.append(c < ' ' || c > '~' || c == '"' || c == '\\' ? String.format("\\u%04x", c) : (char) c));
            return quoted + "\"";
        }
        return String.valueOf(value);
    }
}
