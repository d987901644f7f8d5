package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// The login of Apache Kafka's secure port, for PLAIN and for SCRAM-SHA-512.
const (
	KafkaUser     = "app"
	KafkaPassword = "kafka-canary"
)

// ApacheKafka is a cluster in KRaft mode on loopback. One process has the controller and all brokers
// but the third, which has its own so that it can be killed.
type ApacheKafka struct {
	*Kafka
	// SecureAddr takes TLS with Certs, and SASL. Its OAUTHBEARER takes tokens that are not signed.
	SecureAddr string
	Certs      *Certs
	// ClassPath has the brokers and the Java client.
	ClassPath string

	dir   string
	third *leashed
}

const kafkaConfig = `node.id=%[1]d
process.roles=%[2]s
listeners=%[3]s
controller.quorum.voters=1@127.0.0.1:%[4]d
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL
log.dirs=data%[1]d
offsets.topic.replication.factor=%[5]d
transaction.state.log.replication.factor=%[5]d
transaction.state.log.min.isr=1
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
auto.create.topics.enable=false
auto.leader.rebalance.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=9000
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=262144
num.network.threads=2
num.io.threads=2
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
ssl.keystore.location=%[6]s
ssl.keystore.password=%[7]s
listener.name.secure.plain.sasl.jaas.config=%[8]s.plain.PlainLoginModule required user_%[9]s="%[10]s";
listener.name.secure.scram-sha-512.sasl.jaas.config=%[8]s.scram.ScramLoginModule required;
listener.name.secure.oauthbearer.sasl.jaas.config=%[8]s.oauthbearer.OAuthBearerLoginModule required \
  unsecuredLoginStringClaim_sub="b";
`

// kafkaMain formats and starts a node for each configuration file, since Kafka's own main class runs only one.
const kafkaMain = `import kafka.server.*;
import org.apache.kafka.common.utils.*;

public class Nodes {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            kafka.tools.StorageTool.execute(new String[] {"format", "-c", file, "-t", "am9icnVuLXRlc3QtY2x1cw",
                "--add-scram", "SCRAM-SHA-512=[name=` + KafkaUser + `,password=` + KafkaPassword + `]"}, System.out);
            new KafkaRaftServer(KafkaConfig.fromProps(Utils.loadProps(file)), Time.SYSTEM).startup();
        }
        System.out.println("nodes ready");
        Thread.sleep(Long.MAX_VALUE);
    }
}`

// StartApacheKafka starts one broker or three, from the jars in the folder $JOBRUN_TEST_KAFKA or where .ci/run puts them.
// Brief says that the JVM should spend little on compiling, as suits a test and not a benchmark.
func StartApacheKafka(t testing.TB, brokers int, brief bool) *ApacheKafka {
	t.Helper()
	k := &ApacheKafka{ClassPath: mavenJars(t, "kafka", "kafka_2.13.jar"), dir: t.TempDir(), Certs: NewCerts(t)}
	Require(t, "javac", "Debian's default-jdk-headless package")
	must.Succeed(t, os.WriteFile(filepath.Join(k.dir, "Nodes.java"), []byte(kafkaMain), 0o600))
	controller := FreePort(t)
	var addr string
	var files []string
	for node := 1; node <= brokers; node++ {
		plain, secure := fmt.Sprintf("127.0.0.1:%d", FreePort(t)), fmt.Sprintf("127.0.0.1:%d", FreePort(t))
		roles, listeners := "broker", "PLAINTEXT://"+plain+",SECURE://"+secure
		if node == 1 {
			addr, k.SecureAddr = plain, secure
			roles, listeners = "broker,controller", fmt.Sprintf("%s,CONTROLLER://127.0.0.1:%d", listeners, controller)
		}
		config := fmt.Sprintf(kafkaConfig, node, roles, listeners, controller, brokers,
			k.Certs.Server.JKS, StorePassword, "org.apache.kafka.common.security", KafkaUser, KafkaPassword)
		files = append(files, fmt.Sprintf("node%d.properties", node))
		must.Succeed(t, os.WriteFile(filepath.Join(k.dir, files[node-1]), []byte(config), 0o600))
	}
	t.Cleanup(k.start(t, brief, files[:min(brokers, 2)]).kill)
	if brokers > 2 {
		k.third = k.start(t, brief, files[2:])
		t.Cleanup(k.KillThird)
	}
	k.Kafka = connectKafka(t, addr)
	return k
}

func (k *ApacheKafka) start(t testing.TB, brief bool, files []string) *leashed {
	t.Helper()
	command := "java -Xmx512m -XX:+UseSerialGC -XX:-UsePerfData -Djava.net.preferIPv4Stack=true" +
		" -Dorg.slf4j.simpleLogger.defaultLogLevel=error"
	if brief {
		command += " -XX:TieredStopAtLevel=1"
	}
	arguments := append(strings.Fields(command), "-cp", k.ClassPath, "Nodes.java")
	return startLeashed(t, k.dir, "nodes ready", append(arguments, files...)...)
}

// KillThird ends the broker with the id 3 as kill -9 does.
func (k *ApacheKafka) KillThird() {
	if k.third != nil {
		k.third.kill()
		k.third = nil
	}
}
