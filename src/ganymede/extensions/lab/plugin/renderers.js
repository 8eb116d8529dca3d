/** Has `draw` stand in for the notebook's renderer of this type. It gets the output's model and the usual way to draw one. */
export function wrapRenderer({ content: { rendermime } }, wanted, draw) {
  const create = rendermime.createRenderer.bind(rendermime);
  rendermime.createRenderer = mimeType => {
    const renderer = create(mimeType);
    if (mimeType !== wanted) return renderer;
    const usual = renderer.renderModel.bind(renderer);
    renderer.renderModel = model => draw(model, async drawn => renderer.isDisposed || usual(drawn));
    return renderer;
  };
}

/** A room does not keep the order of an object's keys, so they are shown in the order that the file has. */
export function sortJsonOutputs(panel) {
  const type = 'application/json';
  const byKey = ([one], [other]) => (one < other ? -1 : 1);
  const sorted = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(byKey)) : value);
  wrapRenderer(panel, type, (model, draw) => {
    const data = { ...model.data, [type]: JSON.parse(JSON.stringify(model.data[type]), sorted) };
    return draw(Object.create(model, { data: { value: data } }));
  });
}
