<?xml version="1.0" encoding="UTF-8"?>
<!-- All that Bank.java uses. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unbottle.examples</groupId>
  <artifactId>bank</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>2.22.1</version>
    </dependency>
  </dependencies>
</project>
