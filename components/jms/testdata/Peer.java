// A Java program on the other side of a queue.
//
//   java Peer.java URL send QUEUE         sends one message of each kind
//   java Peer.java URL read QUEUE COUNT   prints what JMS shows of each message, as a line of JSON

import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;

public class Peer {
    public static void main(String[] args) throws Exception {
        // Otherwise the client looks up its host name and opens a port on every interface.
        System.setProperty("activemq.idgenerator.hostname", "localhost");
        System.setProperty("activemq.idgenerator.localport", "1");
        Connection connection = new ActiveMQConnectionFactory(args[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            Queue queue = session.createQueue(args[2]);
            if (args[1].equals("send")) {
                send(session, session.createProducer(queue));
            } else {
                MessageConsumer consumer = session.createConsumer(queue);
                for (int left = Integer.parseInt(args[3]); left > 0; left--) {
                    System.out.write(new ObjectMapper().writeValueAsBytes(describe(consumer.receive(60_000))));
                    System.out.println();
                }
            }
        } finally {
            connection.close();
        }
    }

    static void send(Session session, MessageProducer producer) throws JMSException {
        TextMessage text = session.createTextMessage("caf\u00e9 \ud83d\ude00 \0 end");
        text.setJMSCorrelationID("c:1");
        text.setJMSType("order");
        text.setJMSReplyTo(session.createTopic("replies"));
        text.setIntProperty("count", 7);
        text.setStringProperty("note", " two\nlines: a\\c \u00e9");
        producer.send(text, DeliveryMode.PERSISTENT, 7, 3_600_000);

        MapMessage map = session.createMapMessage();
        map.setString("kept", "yes");
        producer.send(map);

        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(new byte[] {1, 0, -1});
        producer.send(bytes, DeliveryMode.NON_PERSISTENT, 4, 0);
    }

    static Map<String, Object> describe(Message message) throws JMSException {
        Map<String, Object> seen = new TreeMap<>();
        if (message instanceof TextMessage text) {
            seen.put("text", text.getText());
        } else if (message instanceof BytesMessage bytes) {
            byte[] body = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(body);
            seen.put("bytes", body);
        } else {
            seen.put("map", ((MapMessage) message).getString("kept"));
        }
        seen.put("persistent", message.getJMSDeliveryMode() == DeliveryMode.PERSISTENT);
        seen.put("priority", message.getJMSPriority());
        long expires = message.getJMSExpiration();
        seen.put("hours_to_live", expires == 0 ? null : Math.round((expires - System.currentTimeMillis()) / 3.6e6));
        seen.put("correlation_id", message.getJMSCorrelationID());
        seen.put("type", message.getJMSType());
        seen.put("reply_to", message.getJMSReplyTo() == null ? null : message.getJMSReplyTo().toString());
        for (Object name : Collections.list((java.util.Enumeration<?>) message.getPropertyNames())) {
            seen.put((String) name, message.getStringProperty((String) name));
        }
        seen.values().removeIf(value -> value == null);
        return seen;
    }
}
