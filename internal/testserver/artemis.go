package testserver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/must"
)

// The login of every Artemis. It also lets in clients that give none.
const (
	ArtemisUser     = "app"
	ArtemisPassword = `s3cret:\c\\>#`
	// ArtemisGuest has the same password, and may use only addresses under "open.".
	ArtemisGuest = "guest"
)

// Artemis is an ActiveMQ Artemis broker on loopback, which stores messages on disk. Its port has
// the default settings. Addresses under "paged." keep 64 KiB in memory, and the rest in page files.
type Artemis struct {
	// Addr is the port, as host:port, for STOMP, OpenWire and Artemis's own client.
	Addr string
	// ClassPath has the broker and that client.
	ClassPath string

	dir     string
	process *leashed
}

const artemisConfig = `<configuration xmlns="urn:activemq"><core xmlns="urn:activemq:core">
  <name>test</name>
  <journal-type>NIO</journal-type>
  <journal-file-size>2M</journal-file-size>
  <jmx-management-enabled>false</jmx-management-enabled>
  <authentication-cache-size>0</authentication-cache-size>
  <critical-analyzer>false</critical-analyzer>
  <max-disk-usage>-1</max-disk-usage>
  <acceptors><acceptor name="all">tcp://%s?protocols=STOMP,OPENWIRE,CORE;useEpoll=false</acceptor></acceptors>
  <security-settings>
    <security-setting match="#">%s</security-setting>
    <security-setting match="open.#">%s</security-setting>
  </security-settings>
  <address-settings>
    <address-setting match="paged.#"><max-size-bytes>64K</max-size-bytes><page-size-bytes>32K</page-size-bytes></address-setting>
  </address-settings>
</core></configuration>`

// artemisLogins lets the guest module answer only for a client that gives no password.
const artemisLogins = `activemq {
  org.apache.activemq.artemis.spi.core.security.jaas.GuestLoginModule sufficient
    credentialsInvalidate=true org.apache.activemq.jaas.guest.user="anonymous" org.apache.activemq.jaas.guest.role="all";
  org.apache.activemq.artemis.spi.core.security.jaas.PropertiesLoginModule requisite reload=true
    org.apache.activemq.jaas.properties.user="users" org.apache.activemq.jaas.properties.role="roles";
};`

// artemisMain starts the broker, since Artemis's own embedded main class cannot check passwords.
const artemisMain = `import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.spi.core.security.ActiveMQJAASSecurityManager;

public class Broker {
    public static void main(String[] args) throws Exception {
        new EmbeddedActiveMQ().setConfigResourcePath("file:broker.xml")
            .setSecurityManager(new ActiveMQJAASSecurityManager("activemq")).start();
        System.out.println("broker ready");
        Thread.sleep(Long.MAX_VALUE);
    }
}`

// StartArtemis starts a broker for one test, from the jars in the folder $JOBRUN_TEST_ARTEMIS or where .ci/run puts them.
func StartArtemis(t *testing.T) *Artemis {
	t.Helper()
	jars := mavenJars(t, "artemis", "artemis-openwire-protocol.jar")
	Require(t, "javac", "Debian's default-jdk-headless package")
	mq := &Artemis{Addr: fmt.Sprintf("127.0.0.1:%d", FreePort(t)), dir: t.TempDir(), ClassPath: jars}
	permit := func(roles string) (permissions string) {
		for _, action := range []string{"send", "consume", "createAddress", "deleteAddress",
			"createDurableQueue", "deleteDurableQueue", "createNonDurableQueue", "deleteNonDurableQueue"} {
			permissions += fmt.Sprintf(`<permission type=%q roles=%q/>`, action, roles)
		}
		return permissions
	}
	for name, text := range map[string]string{
		"broker.xml":   fmt.Sprintf(artemisConfig, mq.Addr, permit("all"), permit("all,few")),
		"login.config": artemisLogins,
		"roles":        fmt.Sprintf("all=%s\nfew=%s\n", ArtemisUser, ArtemisGuest),
		"Broker.java":  artemisMain,
	} {
		must.Succeed(t, os.WriteFile(filepath.Join(mq.dir, name), []byte(text), 0o600))
	}
	mq.SetPassword(t, "")
	t.Cleanup(mq.kill)
	mq.Restart(t)
	return mq
}

// SetPassword changes the password of ArtemisUser, whom it returns. The empty one stands for ArtemisPassword.
func (mq *Artemis) SetPassword(t *testing.T, password string) (username string) {
	t.Helper()
	users := fmt.Sprintf("%s=%s\n%s=%s\n", ArtemisUser, cmp.Or(password, ArtemisPassword), ArtemisGuest, ArtemisPassword)
	fresh := filepath.Join(mq.dir, "users.new")
	must.Succeed(t, os.WriteFile(fresh, []byte(strings.ReplaceAll(users, `\`, `\\`)), 0o600))
	// The broker reads the file again if it is newer than the last reading, and a file's own time is too coarse for that.
	soon := time.Now().Add(time.Millisecond)
	must.Succeed(t, os.Chtimes(fresh, soon, soon))
	must.Succeed(t, os.Rename(fresh, filepath.Join(mq.dir, "users")))
	return ArtemisUser
}

// Restart kills the broker as kill -9 does, and starts it with the same port and messages.
func (mq *Artemis) Restart(t testing.TB) {
	t.Helper()
	mq.kill()
	mq.process = startLeashed(t, mq.dir, "broker ready", "java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Djava.security.auth.login.config=login.config",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", mq.ClassPath, "Broker.java")
}

func (mq *Artemis) kill() {
	if mq.process != nil {
		mq.process.kill()
		mq.process = nil
	}
}

// Client returns a way to fill and read the broker's queues, under the names that Java programs use.
func (mq *Artemis) Client() STOMP { return STOMP{Addr: mq.Addr, artemis: true} }
