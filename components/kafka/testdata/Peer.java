import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

/** Reads a number of committed records, prints them, and writes each to another topic with Java's own choice of partition. */
public class Peer {
    public static void main(String[] args) {
        Map<String, Object> config = Map.of("bootstrap.servers", args[0], "isolation.level", "read_committed", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
             var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            consumer.assign(consumer.partitionsFor(args[1]).stream().map(p -> new TopicPartition(p.topic(), p.partition())).toList());
            for (int left = Integer.parseInt(args[3]); left > 0; ) {
                for (var r : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.printf("%d %s %s %s%n", r.partition(), r.key(), new String(r.headers().lastHeader("h").value()), r.value());
                    producer.send(new ProducerRecord<>(args[2], null, r.key(), r.value(), r.headers()));
                    left--;
                }
            }
        }
    }
}
