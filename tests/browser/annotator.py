"""Drives Label Studio's editor in a browser."""

import numpy as np
import shapely

from alround.geometry.polygons import build_polygons, normalise_shapes

# Each box as xyxy, in fractions of the displayed image.
GET_DRAWN_BOXES = """() => {
  const image = Htx.annotationStore.selected.objects[0], stage = image.stageRef
  return stage.find("Rect")
    .filter(shape => / _transformable/.test(shape.name()))
    .map(shape => [shape.x(), shape.y(), shape.x() + shape.width(), shape.y() + shape.height()]
      .map((edge, index) => edge / (index % 2 ? image.stageHeight : image.stageWidth)))
}"""
# Each rectangle and polygon as x0, y0, x1, y1..., from its pixels on the canvas to the image's.
GET_DRAWN_RINGS = """() => {
  const image = Htx.annotationStore.selected.objects[0], stage = image.stageRef
  const scale = image.naturalWidth / image.stageWidth
  return stage.find(shape => shape.getType() == "Shape" && /_transformable/.test(shape.name()))
    .map(shape => {
      const width = shape.width(), height = shape.height()
      const values = shape.points?.() ?? [0, 0, width, 0, width, height, 0, height]
      return values.map((_, index) => {
        const start = index - index % 2, point = {x: values[start], y: values[start + 1]}
        return shape.getAbsoluteTransform(stage).point(point)[index % 2 ? "y" : "x"] * scale
      })
    })
}"""
TO_PAGE_POSITION = """([x, y]) => {
  const image = Htx.annotationStore.selected.objects[0], stage = image.stageRef
  const scale = image.stageWidth / image.naturalWidth
  const point = stage.getAbsoluteTransform().point({x: x * scale, y: y * scale})
  const origin = stage.content.getBoundingClientRect()
  return [origin.x + point.x, origin.y + point.y]
}"""
# The page positions of the selected box's centre and of one of its rotation handles.
GET_ROTATION_POSITIONS = """() => {
  const stage = Htx.annotationStore.selected.objects[0].stageRef
  const transformer = stage.findOne("Transformer"), origin = stage.content.getBoundingClientRect()
  const handle = transformer?.findOne(node => /rotat/.test(node.name()) && node.isVisible())
  return handle && [transformer.nodes()[0], handle].map(node => node.getClientRect())
    .map(box => [origin.x + box.x + box.width / 2, origin.y + box.y + box.height / 2])
}"""
IS_NEW_TASK_LOADED = """openedTileIds =>
  window.Htx?.annotationStore.selected?.objects[0].stageWidth > 1
  && Htx.annotationStore.selected.objects[0].naturalWidth > 1
  && !openedTileIds.includes(Htx.task.dataObj.tile_id)"""
# The editor lays the boxes out again after the image loads, and has no event for when it is done.
IS_LAYOUT_UNCHANGED = f"""() => {{
  const image = Htx.annotationStore.selected.objects[0]
  const boxes = image.stageRef ? ({GET_DRAWN_RINGS})() : []
  const layout = JSON.stringify([Htx.task.dataObj.tile_id, image.stageWidth, boxes])
  const isUnchanged = layout === window.previousLayout
  window.previousLayout = layout
  return isUnchanged && boxes.length > 0
}}"""
LAYOUT_POLL_MILLISECONDS = 500
SELECT_REGION = """index => {
  const annotation = Htx.annotationStore.selected
  annotation.unselectAll()
  annotation.selectArea(annotation.regions[index])
}"""


class Annotator:
    """A logged-in user of the server."""

    def __init__(self, browser, server):
        self.url = server.url
        self.opened_tile_ids = []
        self.page = browser.new_page(viewport={"width": 1400, "height": 900})
        self.page.goto(f"{server.url}/user/login")
        self.page.fill("#email", server.email)
        self.page.fill("#password", server.password)
        self.page.click("button[type=submit]")

    def call_api(self, path, method="GET", body=None):
        return self.page.evaluate(
            """([path, method, body]) => fetch(path, {
              method, body: body && JSON.stringify(body),
              headers: {"Content-Type": "application/json"},
            }).then(response => response.json())""",
            [f"/api/{path}", method, body],
        )

    def start_labelling(self, project_id=1):
        self.opened_tile_ids = []
        self.page.goto(f"{self.url}/projects/{project_id}/data")
        self.page.get_by_role("button", name="Label All Tasks").click()

    def wait_for_next_task(self):
        """Return the task's tile id once its pre-labels are drawn. It must have at least one."""
        self.page.wait_for_function(IS_NEW_TASK_LOADED, arg=self.opened_tile_ids)
        self.page.wait_for_function(IS_LAYOUT_UNCHANGED, polling=LAYOUT_POLL_MILLISECONDS)
        tile_id = self.page.evaluate("Htx.task.dataObj.tile_id")
        self.opened_tile_ids.append(tile_id)
        return tile_id

    def get_drawn_boxes(self):
        """Return (N, 4) xyxy, in fractions of the image."""
        return np.array(self.page.evaluate(GET_DRAWN_BOXES))

    def get_drawn_shapes(self):
        """Return a polygon for each rectangle and polygon on the canvas, in the image's pixels."""
        polygons = build_polygons(self.page.evaluate(GET_DRAWN_RINGS))
        shapes = normalise_shapes(polygons)
        return np.where(shapely.is_missing(shapes), polygons, shapes)

    def drag_vertex(self, index, start, end):
        """Move a polygon's vertex with the mouse. Positions are in the image's pixels."""
        self.page.evaluate(SELECT_REGION, index)
        self._drag([self.page.evaluate(TO_PAGE_POSITION, list(point)) for point in (start, end)])

    def drag_rotation_handle(self, index, degrees):
        """Rotate a box clockwise about its centre with the mouse."""
        self.page.evaluate(SELECT_REGION, index)
        positions = self.page.wait_for_function(GET_ROTATION_POSITIONS).json_value()
        centre, handle = np.array(positions) @ [1, 1j]
        path = centre + (handle - centre) * np.exp(1j * np.radians(np.linspace(0, degrees, 5)))
        self._drag(np.column_stack([path.real, path.imag]).tolist())

    def set_region_width(self, index, percent):
        """Scale a box's width to `percent` of what it is, in the editor's Info panel."""
        self.page.evaluate(SELECT_REGION, index)
        field = self.page.get_by_label("W", exact=True)
        field.fill(str(float(field.input_value()) * percent / 100))
        field.blur()

    def classify_region(self, index, class_name):
        """Select a polygon, and click `class_name` in the last row of labels that has it."""
        self.page.evaluate(SELECT_REGION, index)
        self.page.locator(".lsf-label", has_text=class_name).last.click()

    def classify_all_boxes(self, class_name):
        for index in range(len(self.get_drawn_boxes())):
            self.page.evaluate(SELECT_REGION, index)
            self.page.locator(".lsf-label", has_text=class_name).first.click()

    def delete_all_boxes(self):
        self.page.evaluate("Htx.annotationStore.selected.deleteAllRegions()")

    def finish_task(self, button_name):
        """Click "submit" or "skip", and wait for the server's response."""
        with self.page.expect_response(_is_annotation_response):
            self.page.get_by_role("button", name=button_name).first.click()

    def _drag(self, page_positions):
        self.page.wait_for_timeout(LAYOUT_POLL_MILLISECONDS)  # until the handles are drawn
        self.page.mouse.move(*page_positions[0])
        self.page.mouse.down()
        for position in page_positions[1:]:
            self.page.mouse.move(*position, steps=3)
        self.page.mouse.up()


def _is_annotation_response(response):
    return response.request.method == "POST" and "annot" in response.url
