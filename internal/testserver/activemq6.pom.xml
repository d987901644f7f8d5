<!-- The jars of the ActiveMQ 6 that tests start, and of its Java client. To install them:
     mvn -f internal/testserver/activemq6.pom.xml dependency:copy-dependencies -Dmdep.stripVersion -DoutputDirectory=$HOME/.cache/jobrun-ci/activemq6 -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>jobrun</groupId>
  <artifactId>test-activemq6</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>activemq-console</artifactId><version>6.1.7</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>activemq-spring</artifactId><version>6.1.7</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>activemq-stomp</artifactId><version>6.1.7</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>activemq-kahadb-store</artifactId><version>6.1.7</version></dependency>
    <dependency><groupId>org.apache.activemq</groupId><artifactId>activemq-jaas</artifactId><version>6.1.7</version></dependency>
    <dependency><groupId>org.springframework</groupId><artifactId>spring-context</artifactId><version>6.1.21</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.17</version></dependency>
  </dependencies>
</project>
