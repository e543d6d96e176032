// Package responder is the gateway of "tarn responder", for a program to embed
// with handlers of its own. The program keeps the configuration file, reloading,
// metrics, retention, and every "tarn admin" command.
//
// Most programs call [Run] with [Options] whose Config calls [ReadConfig]. One
// that manages its own signals calls [Start], and then [Responder.Reload] and
// [Responder.Close]. [Check] tries a configuration without serving it.
//
// [Admin], [Storage.Backup] and [Storage.Restore] are the other end of the admin
// socket, for a second process.
//
// Objects are kept in the state folder. Only a program that also imports package
// fleet links a NATS client. The metrics link Prometheus's client. For a server
// without metrics, a state folder or a configuration, use [coap.Server] and
// [gateway.Objects] directly.
package responder
