<?xml version="1.0" encoding="UTF-8"?>
<!-- Debezium's JDBC sink, packed as a plugin. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unbottle.test</groupId>
  <artifactId>jdbc-sink</artifactId>
  <version>0</version>
  <!-- Its POMs name another vendor's repository, which nothing here needs. -->
  <repositories>
    <repository>
      <id>confluent</id>
      <url>file:///unused</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
  </repositories>
  <dependencies>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-jdbc</artifactId>
      <version>3.2.0.Final</version>
      <type>tar.gz</type>
      <classifier>plugin</classifier>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
