import Foundation
import Ganymede
import XCTest

#if canImport(FoundationNetworking)
    import FoundationNetworking
#endif

/// A server on the bundle that GANYMEDE_BUNDLE names, and a client of it.
struct Fixture {
    let server: Server
    let root: URL

    static func bundle() throws -> URL {
        let path = ProcessInfo.processInfo.environment["GANYMEDE_BUNDLE"]
        return URL(fileURLWithPath: try XCTUnwrap(path, "Set GANYMEDE_BUNDLE to a folder from `ganymede bundle`."))
    }

    static func with(_ body: @MainActor (Fixture) async throws -> Void) async throws {
        let folder = FileManager.default.temporaryDirectory.appendingPathComponent("ganymede \(UUID())")
        let root = folder.appendingPathComponent("root")
        try FileManager.default.createDirectory(at: root, withIntermediateDirectories: true)
        defer { try? FileManager.default.removeItem(at: folder) }
        var settings = Settings(rootDir: root, stateDir: folder.appendingPathComponent("state"))
        settings.localKernels = false
        settings.token = "secret"
        let server = try await Server.start(settings, bundle: bundle())
        do {
            try await body(Fixture(server: server, root: root))
        } catch {
            await server.stop()
            throw error
        }
        await server.stop()
    }

    /// Waits for the outcome of a request that starts a job.
    @discardableResult
    func call(_ method: String, _ path: String, _ body: JSON? = nil) async throws -> JSON {
        var request = URLRequest(url: try XCTUnwrap(URL(string: path, relativeTo: server.url)))
        request.httpMethod = method
        request.httpBody = try body.map { try JSONEncoder().encode($0) }
        request.setValue("token secret", forHTTPHeaderField: "Authorization")
        request.setValue("application/json", forHTTPHeaderField: "Content-Type")
        let (data, response) = try await URLSession.shared.data(for: request)
        let http = try XCTUnwrap(response as? HTTPURLResponse)
        if http.statusCode == 202, let location = http.value(forHTTPHeaderField: "Location") {
            return try await call("GET", location + "?wait=60")
        }
        XCTAssertLessThan(http.statusCode, 300, String(decoding: data, as: UTF8.self))
        return data.isEmpty ? .null : try JSONDecoder().decode(JSON.self, from: data)
    }

    /// The id of its kernel. Its cells' ids are c0, c1 and so on.
    func openNotebook(_ path: String, kernel: String, cells: [String]) async throws -> String {
        let cells = cells.enumerated().map { number, source -> JSON in
            [
                "id": "c\(number)", "cell_type": "code", "source": .string(source), "metadata": [:],
                "outputs": [], "execution_count": .null,
            ]
        }
        let notebook: JSON = ["nbformat": 4, "nbformat_minor": 5, "metadata": [:], "cells": .array(cells)]
        try JSONEncoder().encode(notebook).write(to: root.appendingPathComponent(path))
        let session = try await call("POST", "/api/sessions", ["path": .string(path), "kernel": ["name": "\(kernel)"]])
        return try XCTUnwrap(session["kernel"]["id"].string)
    }

    func outputs(of code: String, on kernelID: String) async throws -> JSON {
        let outcome = try await call("POST", "/api/kernels/\(kernelID)/execute", ["code": .string(code)])
        return try JSONDecoder().decode(JSON.self, from: Data(try XCTUnwrap(outcome["outputs"].string).utf8))
    }

    func result(of code: String, on kernelID: String) async throws -> String? {
        try await outputs(of: code, on: kernelID)[0]["data"]["text/plain"].string
    }
}

/// The first `count` changes of state that pass the test.
func transitions(
    in events: AsyncStream<Event>, count: Int = 1, where isWanted: @Sendable (Event.Lifecycle) -> Bool
) async -> [Event.Lifecycle] {
    var found: [Event.Lifecycle] = []
    for await case .lifecycle(let news) in events where isWanted(news) {
        found.append(news)
        if found.count == count { break }
    }
    return found
}

/// Stands in for a web view. Each of its kernels adds each cell's number to a total.
@MainActor
final class AddingPage: KernelPage {
    static let spec = KernelSpec(name: "adder", managed: ["execute"])

    private(set) var loads = 0
    private(set) var runs: [String: (id: String, total: Int)] = [:]
    var failuresToLoad = 0
    private(set) weak var host: KernelHost?

    func load(for host: KernelHost) {
        self.host = host
        loads += 1
        failuresToLoad -= 1
        let fails = failuresToLoad >= 0
        Task { fails ? host.pageDidEnd() : host.receive(["event": "ready"]) }
    }

    func call(_ name: String, arguments: [String]) {
        XCTAssertTrue(Thread.isMainThread)
        let kernelID = arguments[0]
        guard name != "stop" else { return runs[kernelID] = nil }
        let json = try! JSONDecoder().decode(JSON.self, from: Data(arguments[2].utf8))
        guard name == "send" else { return runs[kernelID] = (json["run_id"].string!, 0) }
        runs[kernelID]!.total += Int(json["content"]["code"].string!)!
        let (runID, total) = runs[kernelID]!
        post(runID, "iopub", #"{"msg_type": "execute_result", "content": {"data": {"text/plain": "\#(total)"}}}"#)
        post(runID, "shell", #"{"msg_type": "reply"}"#)
    }

    func post(_ runID: String, _ channel: String, _ json: String) {
        host?.receive(["event": "message", "runId": runID, "channel": channel, "json": json])
    }

    func end() {
        runs = [:]
        host?.pageDidEnd()
    }
}
