<?xml version="1.0" encoding="UTF-8"?>
<!-- Apicurio Registry, packed with its libraries. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>unbottle.test</groupId>
  <artifactId>apicurio</artifactId>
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
      <groupId>io.apicurio</groupId>
      <artifactId>apicurio-registry-app</artifactId>
      <version>2.3.1.Final</version>
      <type>tar.gz</type>
      <classifier>all</classifier>
      <exclusions>
        <exclusion>
          <groupId>*</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
