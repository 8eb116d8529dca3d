import Foundation
import Ganymede
import XCTest

private struct Shouter: Kernel {
    let closings: AsyncStream<Void>.Continuation

    func execute(_ code: String, in request: Request) -> Output? { Output(code.uppercased()) }
    func close() { closings.yield() }
}

final class ServerTests: XCTestCase {
    private static func refusal(_ body: @Sendable () async throws -> Void) async -> String {
        do { try await body() } catch { return error.localizedDescription }
        return "nothing was thrown"
    }

    func testAKernelRunsACellAndIsClosedWhenItIsUnregistered() async throws {
        try await Fixture.with { app in
            let (closed, closings) = AsyncStream<Void>.makeStream()
            try await app.server.register(KernelSpec(name: "shout")) { _ in Shouter(closings: closings) }
            let id = try await app.openNotebook("a.ipynb", kernel: "shout", cells: [])
            let shouted = try await app.result(of: "é \"/\u{0}🪐", on: id)
            XCTAssertEqual(shouted, "É \"/\u{0}🪐")

            try await app.server.unregister("shout")
            closings.finish()
            var count = 0
            for await _ in closed { count += 1 }
            XCTAssertEqual(count, 1)
        }
    }

    func testAKernelThatCannotBeMadeFailsItsLaunchWithTheReason() async throws {
        try await Fixture.with { app in
            try await app.server.register(KernelSpec(name: "broken")) { _ in throw KernelError("NoEngine") }
            let events = app.server.events
            let id = try await app.call("POST", "/api/kernels", ["name": "broken"])["id"].string!
            _ = await transitions(in: events) { $0.kernelID == id && $0.state == "dead" }
            let log = try await app.call("GET", "/api/kernels/\(id)/log")
            XCTAssertTrue("\(log)".contains("NoEngine"), "\(log)")
        }
    }

    func testBytesAreShownAsTheirTypeRequires() {
        let shown = ["image/png", "image/svg+xml", "application/json"].map { Output(Data("[1]".utf8), type: $0).data[$0] }
        XCTAssertEqual(shown, ["WzFd", "[1]", [1]])
    }

    func testRefusalsAreThrownWithTheirCause() async throws {
        let missing = await Self.refusal { _ = try await Server.start(bundle: URL(fileURLWithPath: "/no/bundle")) }
        XCTAssertEqual(missing, "There is no folder /no/bundle.")
        let badRoot = await Self.refusal {
            _ = try await Server.start(Settings(rootDir: URL(fileURLWithPath: "/no/root")), bundle: Fixture.bundle())
        }
        XCTAssertTrue(badRoot.contains("root_dir must be a folder"), badRoot)
        try await Fixture.with { app in
            let unknown = await Self.refusal { try await app.server.unregister("nobody") }
            XCTAssertEqual(unknown, "No kernel named 'nobody' is registered.")
        }
    }

    func testEventsTellOfAMoveAndEndWithTheServer() async throws {
        try await Fixture.with { app in
            _ = try await KernelHostTests.page(on: app.server)
            let id = try await app.openNotebook("a.ipynb", kernel: "adder", cells: [])
            let events = app.server.events
            let session = try await app.call("GET", "/api/sessions")[0]["id"].string!
            try await app.call("PATCH", "/api/sessions/\(session)", ["path": "b.ipynb"])
            await app.server.stop()
            var seen: [Event] = []
            for await event in events { seen.append(event) }
            XCTAssertTrue(seen.contains(.notebookMoved(kernelID: id, from: "a.ipynb", to: "b.ipynb")), "\(seen)")
            let isSaved = await app.server.suspend(seconds: 1)
            XCTAssertFalse(isSaved)
        }
    }

    func testJSONKeepsEachKindOfValue() throws {
        let value: JSON = ["a": [1, 1.5, true, .null, "1", [:]], "big": .int(.max)]
        XCTAssertEqual(try JSONDecoder().decode(JSON.self, from: JSONEncoder().encode(value)), value)
        XCTAssertEqual(try JSONEncoder().encode([JSON.double(.nan)]), Data("[null]".utf8))
    }
}
