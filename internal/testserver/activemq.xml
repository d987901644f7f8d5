<!-- The test broker's configuration: a Go template, filled in by activemq.go. -->
<beans xmlns="http://www.springframework.org/schema/beans">
  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="test" dataDirectory="data" useJmx="false" useShutdownHook="false">
    <transportConnectors>
      <transportConnector name="stomp" uri="{{.MQ.URL}}"/>
      <transportConnector name="limited" uri="stomp://{{.MQ.LimitedAddr}}?wireFormat.maxDataLength={{.Limit}}"/>
      <transportConnector name="openwire" uri="{{.MQ.OpenWireURL}}"/>
      <transportConnector name="limited-openwire" uri="{{.MQ.LimitedOpenWireURL}}?wireFormat.maxFrameSize={{.Limit}}"/>
      {{- if .MQ.TLSAddr}}
      <transportConnector name="tls" uri="stomp+ssl://{{.MQ.TLSAddr}}?needClientAuth=true"/>
      <transportConnector name="tls-openwire" uri="{{.MQ.TLSOpenWireURL}}?needClientAuth=true"/>
      {{- end}}
    </transportConnectors>
    {{- if .MQ.TLSAddr}}
    <sslContext>
      <sslContext keyStore="file:broker.p12" keyStorePassword="{{.StorePassword}}" trustStore="file:client.jks" trustStorePassword="{{.StorePassword}}"/>
    </sslContext>
    {{- end}}
    <plugins>
      <simpleAuthenticationPlugin anonymousAccessAllowed="true" anonymousGroup="all">
        <users>
          <authenticationUser username="{{.User}}" password="{{html .Password}}" groups="all"/>
          <authenticationUser username="{{.Guest}}" password="{{html .Password}}" groups="few"/>
        </users>
      </simpleAuthenticationPlugin>
      <authorizationPlugin>
        <map>
          <authorizationMap>
            <authorizationEntries>
              <authorizationEntry queue="&gt;" admin="all" read="all" write="all"/>
              <authorizationEntry queue="open.&gt;" admin="few" read="few" write="few"/>
              <authorizationEntry topic="&gt;" admin="all,few" read="all,few" write="all,few"/>
            </authorizationEntries>
          </authorizationMap>
        </map>
      </authorizationPlugin>
    </plugins>
    <destinationPolicy>
      <policyMap>
        <policyEntries>
          <policyEntry queue="tiny.&gt;" memoryLimit="64kb">
            <pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>
          </policyEntry>
        </policyEntries>
      </policyMap>
    </destinationPolicy>
    <systemUsage>
      <systemUsage>
        <memoryUsage><memoryUsage percentOfJvmHeap="70"/></memoryUsage>
        <storeUsage><storeUsage limit="8gb"/></storeUsage>
        <tempUsage><tempUsage limit="1gb"/></tempUsage>
      </systemUsage>
    </systemUsage>
  </broker>
</beans>
