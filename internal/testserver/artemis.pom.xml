<!-- The jars of the Artemis that tests start. To install them:
     mvn -f internal/testserver/artemis.pom.xml dependency:copy-dependencies -Dmdep.stripVersion -DoutputDirectory=$HOME/.cache/jobrun-ci/artemis -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>jobrun</groupId>
  <artifactId>test-artemis</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>artemis-server</artifactId><version>2.42.0</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>artemis-stomp-protocol</artifactId><version>2.42.0</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>artemis-openwire-protocol</artifactId><version>2.42.0</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>artemis-jms-client</artifactId><version>2.42.0</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.17</version></dependency>
  </dependencies>
</project>
