<!-- The jars of the Apache Kafka that tests start. To install them:
     mvn -f internal/testserver/kafka.pom.xml dependency:copy-dependencies -Dmdep.stripVersion -DoutputDirectory=$HOME/.cache/jobrun-ci/kafka -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>jobrun</groupId>
  <artifactId>test-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>4.1.0</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
